//! Tests of reading seeds.

mod as_written;

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::{
    cloud_config::{Disks, FileSystem, Partition, PartitionTable, Password, User},
    *,
};
use crate::values::{secret::Secret, yaml};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA me@desk";
const META_DATA: &str = "instance-id: 007\nlocal-hostname: Node-7.lab.test\n";

fn files(user_data: impl Into<Vec<u8>>) -> SeedFiles {
    SeedFiles { user_data: user_data.into(), meta_data: META_DATA.into(), ..SeedFiles::default() }
}

/// Parses user-data and zeroes the digest, which would differ between any two spellings.
fn parse(user_data: impl Into<Vec<u8>>) -> Seed {
    Seed { digest: Digest([0; 32]), ..Seed::parse(&files(user_data)).unwrap() }
}

fn config(body: &str) -> Seed {
    parse(format!("#cloud-config\n{body}"))
}

fn refusal(user_data: impl Into<Vec<u8>>) -> String {
    Seed::parse(&files(user_data)).unwrap_err().cause
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Builds a MIME message from each part's headers and body.
fn mime(boundary: &str, parts: &[(&str, &str)]) -> String {
    let parts: String =
        parts.iter().map(|(headers, body)| format!("--{boundary}\nContent-Type: {headers}\n\n{body}\n")).collect();
    format!("Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n{parts}--{boundary}--\n")
}

fn body(script: &Script) -> &str {
    str::from_utf8(&script.body).unwrap()
}

#[test]
fn line_ends_and_spellings_do_not_change_the_seed() {
    let clean = "#cloud-config\nhostname: a\nwrite_files:\n- path: /etc/x\n  permissions: '0640'\n  append: true\n  content: |\n    one\n    two\nruncmd:\n- echo hi\n";
    let script = "#!/bin/sh\necho hi\n";
    for original in [clean, script] {
        let crlf = original.replace('\n', "\r\n");
        for variant in [format!("\u{feff}{crlf}"), crlf, format!("\n  \n{original}")] {
            assert_eq!(parse(&*variant), parse(original), "{variant:?}");
        }
        assert_eq!(parse(gzip(original)), parse(original));
    }
    for (from, to) in [
        ("'0640'", "0640"),
        ("'0640'", "\"640\""),
        ("'0640'", "0o640"),
        ("'0640'", "416"),
        ("true", "Yes"),
        ("#cloud-config", "#Cloud-Config  "),
        ("#cloud-config", "---\n#cloud-config"),
        ("hostname: a", "---\nhostname: A"),
        ("write_files", "write-files"),
    ] {
        assert_eq!(parse(clean.replace(from, to)), parse(clean), "{to}");
    }
    assert_eq!(parse(clean).config.write_files[0].mode, 0o640);
}

#[test]
fn the_host_name_comes_from_user_data_before_meta_data() {
    for (body, name, fqdn) in [
        ("", Some("node-7"), Some("node-7.lab.test")),
        ("hostname: a", Some("a"), None),
        ("fqdn: b.example.com", Some("b"), Some("b.example.com")),
        (
            "hostname: a\nfqdn: b.example.com\nprefer_fqdn_over_hostname: true",
            Some("b.example.com"),
            Some("b.example.com"),
        ),
        ("preserve_hostname: true", None, None),
    ] {
        let seed = config(body);
        assert_eq!(seed.hostname.as_ref().map(Name::as_str), name, "{body}");
        assert_eq!(seed.config.host.fqdn.map(|fqdn| fqdn.to_string()).as_deref(), fqdn, "{body}");
        assert_eq!(seed.instance_id, "007");
    }
}

#[test]
fn the_default_user_follows_cloud_inits_rules() {
    let users = |body: &str| -> Vec<_> {
        let brief = |user: &User| (user.name.to_string(), user.ssh_keys.len(), user.sudo.len());
        config(body).config.accounts.users.iter().map(brief).collect()
    };
    let user = |name: &str, keys, rules| (name.to_owned(), keys, rules);
    assert_eq!(users(&format!("ssh_authorized_keys: [{KEY}]")), [user("kimg", 1, 1)]);
    assert_eq!(users(&format!("user: pve\nusers: [default]\nssh-authorized-keys: {KEY}")), [user("pve", 1, 1)]);
    assert_eq!(users("users: [{name: ann, sudo: false}]"), [user("ann", 0, 0)]);
    assert_eq!(users("users: ann, default"), [user("ann", 0, 0), user("kimg", 0, 1)]);
    assert_eq!(
        users(&format!("disable_root: false\nssh_authorized_keys: [{KEY}]")),
        [user("kimg", 1, 1), user("root", 1, 0)]
    );
}

#[test]
fn passwords_are_read_and_never_shown() {
    let seed = config(
        "password: hunter2\nchpasswd:\n  list: |\n    root:$6$salt$hunter3\nruncmd: [hunter4]\nwrite_files: [{path: /etc/x, content: hunter5}]",
    );
    let [default, root] = &seed.config.accounts.users[..] else { panic!("{seed:?}") };
    assert_eq!((&default.password, default.expire_password), (&Some(Password::Plain(Secret::new("hunter2"))), true));
    assert_eq!((&root.password, root.lock_password), (&Some(Password::Hashed(Secret::new("$6$salt$hunter3"))), false));
    assert!(!format!("{seed:?}").contains("hunter"));
}

#[test]
fn every_encoding_of_a_file_is_undone() {
    let (plain, packed) = (BASE64_STANDARD.encode("text\n"), BASE64_STANDARD.encode(gzip("text\n")));
    for entry in [
        format!("encoding: B64, content: {plain}"),
        format!("content: !!binary {plain}"),
        format!("encoding: gzip, content: !!binary {packed}"),
        format!("encoding: gz+base64, content: \"{}\\n{}\"", &packed[..8], &packed[8..]),
    ] {
        let seed = config(&format!("write_files: [{{path: /etc/../var//x, {entry}}}]"));
        let file = &seed.config.write_files[0];
        assert_eq!((file.path.as_str(), &file.content[..]), ("/var/x", &b"text\n"[..]), "{entry}");
    }
}

#[test]
fn a_disk_without_a_layout_is_warned_about() {
    let seed = config("disk_setup: {/dev/vdb: {table_type: gpt}}");
    assert!(seed.config.disks.tables.is_empty() && seed.warnings[0].contains("`layout: true`"), "{:?}", seed.warnings);
}

#[test]
fn mime_parts_nest_merge_and_keep_their_order() {
    let packed = BASE64_STANDARD.encode(gzip("#!/bin/sh\necho packed"));
    let inner = mime(
        "inner",
        &[
            ("text/x-shellscript-per-boot", "echo boot"),
            ("application/x-gzip\nContent-Transfer-Encoding: base64", &packed),
        ],
    );
    let (inner_type, inner_body) = inner.trim_start_matches("Content-Type: ").split_once("\n\n").unwrap();
    let seed = parse(mime(
        "outer",
        &[
            ("text/cloud-config", "hostname: first\nruncmd: [one]\nbootcmd: [early]"),
            (inner_type, inner_body),
            ("text/plain", "#cloud-config\nbootcmd: [replaced]"),
            (
                "text/cloud-config\nMerge-Type: list(append)+dict(no_replace,recurse_list)+str()",
                "hostname: second\nruncmd: [two]",
            ),
            (
                "text/cloud-config",
                "merge_how: [{name: list, settings: [prepend]}, {name: dict, settings: [recurse_list]}]\nruncmd: [zero]",
            ),
            ("text/cloud-boothook", "#cloud-boothook\necho hook"),
            ("image/png", "pixels"),
        ],
    ));
    assert_eq!(seed.hostname.unwrap().as_str(), "first");
    assert_eq!(body(&seed.config.runcmd.unwrap()), "#!/bin/sh\nzero\none\ntwo\n");
    assert_eq!(body(&seed.config.bootcmd.unwrap()), "#!/bin/sh\nreplaced\n");
    let scripts: Vec<_> =
        seed.boothooks.iter().chain(&seed.scripts).map(|script| (body(script).trim(), script.frequency)).collect();
    let expected = [
        ("#!/bin/sh\necho hook", Frequency::EveryBoot),
        ("#!/bin/sh\necho boot", Frequency::EveryBoot),
        ("#!/bin/sh\necho packed", Frequency::PerInstance),
    ];
    assert_eq!(scripts, expected);
    let ([replaced], [dropped, ignored]) = (&seed.not_followed[..], &seed.warnings[..]) else {
        panic!("{:?} {:?}", seed.not_followed, seed.warnings)
    };
    assert!(replaced.starts_with("user-data part 4 line 2: `bootcmd` replaces"), "{replaced}");
    assert!(dropped.starts_with("user-data part 5 line 1: this value is dropped"), "{dropped}");
    assert!(ignored.starts_with("user-data part 8 is ignored"), "{ignored}");
}

#[test]
fn an_archive_is_split_into_parts() {
    let seed = parse("#cloud-config-archive\n- content: 'hostname: a'\n- '#!/bin/true'\n");
    assert_eq!((seed.hostname.unwrap().as_str(), body(&seed.scripts[0])), ("a", "#!/bin/true"));
}

#[test]
fn templates_see_the_meta_data() {
    let names = r#"{{ ds.meta_data.local_hostname }} {{ ds.meta_data["hostname"] }} {{ local_hostname | lower }} {{ v1.instance_id }}{% if v1.region %} far{% endif %} {{ region | default('near') }}"#;
    let seed =
        parse(format!("## template: jinja\n#cloud-config\nwrite_files:\n- path: /run/x\n  content: |\n    {names}\n"));
    assert_eq!(seed.config.write_files[0].content, b"Node-7.lab.test Node-7.lab.test node-7 007 near\n");
}

#[test]
fn user_data_overrides_vendor_data_and_broken_vendor_data_is_ignored() {
    let with_vendor = |user: &str, vendor: &str| {
        Seed::parse(&SeedFiles {
            vendor_data: format!("#cloud-config\n{vendor}").into(),
            ..files(format!("#cloud-config\n{user}"))
        })
        .unwrap()
    };
    let seed = with_vendor("hostname: mine", "hostname: theirs\nruncmd: [x]");
    assert_eq!((seed.hostname.unwrap().as_str(), seed.config.runcmd.is_some()), ("mine", true));
    assert_eq!(with_vendor("vendor_data: {enabled: false}", "runcmd: [x]").config.runcmd, None);
    assert!(
        with_vendor("", "write_files: [3]").warnings[0].starts_with("the vendor-data is ignored: vendor-data line 2")
    );
}

#[test]
fn nothing_is_dropped_silently() {
    for (body, warning) in [
        (
            "packages: [vim]",
            "line 2: `packages` is ignored on an immutable node; list packages under `[os] packages` in the recipe",
        ),
        ("package_upgrade: true", "lock the recipe again"),
        ("final_message: hello", "`final_message` is not a key that kimg knows"),
        ("users: [{name: a, colour: red}]", "`users[0].colour` is not a key"),
        ("locale: C\nnetwork:", "`locale` is not a key"),
        ("timezone: ../../etc/shadow", "not the name of a time zone"),
        ("hostname: a\nhostname: b", "line 2: `hostname` is ignored, because the same key comes again"),
        ("runcmd: [a]\nruncmd: [a]", "line 2: `runcmd` is ignored, because the same key comes again"),
        ("network: {config: disabled}", "belong in the seed's `network-config`"),
        ("mounts: [[swap, none, swap]]", "kubelet runs without swap"),
        ("ssh_authorized_keys: [oops]", "not an SSH public key"),
    ] {
        let Seed { warnings, not_followed, .. } = config(body);
        assert_eq!(not_followed, [""; 0], "{body}");
        assert!(warnings.len() == 1 && warnings[0].contains(warning), "{body}: {warnings:?}");
    }
    assert_eq!(config("package_upgrade: false").warnings, [""; 0]);
}

#[test]
fn an_ignored_critical_key_is_a_fault() {
    for (body, fault) in [
        ("mounts: [[ephemeral0, /mnt]]", "use a path under /dev"),
        ("fs_setup: [{device: ephemeral0.1, filesystem: ext4}]", "use a path under /dev"),
        ("fs_setup: [{device: sdb, filesystem: ext4, partiton: 1}]", "`fs_setup[0].partiton` is not a key"),
        ("mounts: [[sdb, /var/]]", "mount the disk on a folder below it"),
        ("mount: [[sdb, /mnt]]", "line 2: `mount` is not a key that kimg knows; check its spelling"),
        ("Mounts: [[sdb, /mnt]]", "`Mounts` is not a key"),
        ("muonts: [[sdb, /mnt]]", "`muonts` is not a key"),
        ("ntp: {enabled: true, mounts: [[sdb, /mnt]]}", "`ntp.mounts` is not a key"),
        ("mounts: [[sdb, /mnt]]\nmounts: [[sdc, /srv]]", "line 2: `mounts` is ignored, because the same key comes"),
        ("write_files: [{path: /usr/bin/x}]", "/usr/bin/x is read-only on a node; add it to the recipe's `[[files]]`"),
        ("write_files: [{path: /etc/x, permission: '0600'}]", "`write_files[0].permission` is not a key"),
        ("write-files: [{path: /etc/x, mode: '0600'}]", "`write-files[0].mode` is not a key"),
        ("write_files: [{path: /etc/x, content: hunter2, encoding: base-64}]", "is not a known encoding"),
        ("users: [{name: a, home: /srv/a}]", "write `homedir`"),
        ("mounts: []\nmount_default_fields: [~, ~, xfs]", "`mount_default_fields` is not a key"),
        ("run_cmd: [hunter2]", "`run_cmd` is not a key"),
        ("users: [{name: a, homedir: /data/a}]", "`users[0].homedir` is read-only"),
        ("users: [{name: a, expire_date: 2030-01-01}]", "`users[0].expire_date` is not a key"),
        ("ca_certs: {remove_default: true}", "`ca_certs.remove_default` is not a key"),
        ("allow_public_ssh_keys: false", "to keep the platform's keys out"),
        ("system_info: {default_user: {sudo: false}}", "the key `user` changes the default user"),
        ("vendor_data: {enabled: 'false'}", "without quotes"),
        ("network: {version: 2}", "belong in the seed's `network-config`"),
        ("wireguard: {interfaces: [hunter2]}", "`wireguard` is not a key"),
    ] {
        let seed = config(body);
        let Problem { code, cause, .. } = seed.check_followed().expect_err(body);
        assert_eq!(
            (&*code.to_string(), seed.not_followed.len(), seed.warnings.len()),
            ("seed-not-followed", 1, 0),
            "{body}"
        );
        assert!(cause.contains(fault) && !cause.contains("hunter2"), "{body}: {cause}");
    }
    for idle in ["users: [{name: a, home: /home/a}]", "resolv_conf: {domain: a}", "mount_default_fields: [~, ~, xfs]"] {
        let seed = config(idle);
        assert_eq!((seed.check_followed(), seed.warnings.len()), (Ok(()), 1), "{idle}");
    }
    let headless = parse(mime("b", &[("text/plain", "mounts: [[sdb, /mnt]]")]));
    assert!(headless.check_followed().unwrap_err().cause.contains("part 1 is ignored"));

    let vendor_data = "#cloud-config\nmounts: [[ephemeral0, /mnt]]".into();
    let seed = Seed::parse(&SeedFiles { vendor_data, ..files("") }).unwrap();
    assert_eq!((seed.check_followed(), seed.warnings.len()), (Ok(()), 1), "the user cannot fix the vendor's data");
}

#[test]
fn a_refusal_names_the_cause_and_no_value() {
    let cloud_config = |body| format!("#cloud-config\n{body}");
    for (user_data, cause) in [
        ("hostname: hunter2".to_owned(), "must start with `#cloud-config`"),
        (cloud_config("a: [hunter2"), "user-data line 2: "),
        (cloud_config("- hunter2"), "must be a map"),
        (cloud_config("a: hunter2\n```"), "line 3: ``` is Markdown"),
        (cloud_config("a: 1\n---\nb: hunter2"), "line 4: a second YAML document"),
        (cloud_config("hostname: hunter2 $(id)"), "`hostname` must be a host name"),
        (cloud_config("hostname: {{ hunter2 }}"), "## template: jinja"),
        (cloud_config("password: !hunter2"), "put quotes around"),
        (cloud_config("password: \"hunter2\\nroot:x\""), "`password` must be one line"),
        (cloud_config("users: [{name: a, sudo: \"ALL=x\\nhunter2\"}]"), "`users[0].sudo` must be one line"),
        (cloud_config("runcmd:\n- echo token: hunter2"), "`runcmd[0]` must be text, not a map"),
        (cloud_config("write_files: [{path: /etc/x, encoding: b64, content: hunter2...}]"), "is not valid base64"),
        (cloud_config("write_files: [{path: /etc/x, permissions: 644}]"), "write it as in '0644'"),
        (cloud_config("write_files: [{content: hunter2}]"), "`write_files[0]` needs `path`"),
        (cloud_config("ca_certs: {trusted: [hunter2]}"), "is not a valid PEM certificate"),
        (cloud_config("kimg: {format: hunter2}"), "`kimg` is not valid at `format`: expected u32"),
        (
            "## template: jinja\n#cloud-config\nfqdn: {{ ds.meta_data.nope }}".to_owned(),
            "line 3: the template uses `ds.meta_data.nope`",
        ),
        ("## template: jinja\n#cloud-config\n{% hunter2".to_owned(), "line 3: the template cannot be rendered"),
        (
            mime("b", &[("text/cloud-boothook", "true"), ("text/x-include-url", "file:///hunter2")]),
            "part 2 is an `#include`",
        ),
        (mime("b", &[("text/cloud-config", "a: 1")]).replace("--b", "--c"), "has no MIME parts"),
    ] {
        let found = refusal(&*user_data);
        assert!(found.contains(cause) && !found.contains("hunter2"), "{user_data}: {found}");
    }
    assert!(refusal(b"\xff\xfe#\0c\0").contains("save it as UTF-8"));
    assert!(refusal(&gzip("#cloud-config\n")[..15]).contains("not valid gzip"));
}

#[test]
fn many_small_bombs_share_one_limit() {
    let entry =
        format!("- {{path: /var/x, encoding: gz+b64, content: {}}}\n", BASE64_STANDARD.encode(gzip(vec![0; 1 << 20])));
    assert!(
        refusal(format!("#cloud-config\nwrite_files:\n{}", entry.repeat(17)))
            .contains("`write_files[16].content` exceeds the seed's limit")
    );
    let looping = "## template: jinja\n{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    assert!(refusal(looping).contains("cannot be rendered"));
    let nested = (0..20).fold("x".to_owned(), |inner, level| mime(&format!("b{level}x"), &[("text/plain", &inner)]));
    assert!(refusal(nested).contains("levels deep"));
}

#[test]
fn extra_disks_are_read() {
    let body = "disk_setup: {/dev/sdb: {table_type: gpt, layout: [25, [75, 83]]}}\nfs_setup: [{device: sdb, partition: 1, filesystem: ext4, label: etcd, extra_opts: [-E, a=1]}]\nmounts: [[LABEL=etcd, /var/lib/etcd], [sdc, null]]";
    let Disks { tables, file_systems, mounts } = config(body).config.disks;
    assert_eq!(
        tables,
        [PartitionTable { device: "/dev/sdb".into(), gpt: true, percents: vec![25, 75], overwrite: false }]
    );
    let FileSystem { device, partition, overwrite, options, .. } = &file_systems[0];
    assert_eq!(
        (&**device, *partition, *overwrite, options.join(" ")),
        ("/dev/sdb", Partition::Number(1), false, "-E a=1".into())
    );
    assert_eq!(
        Vec::from_iter(mounts.iter().map(|mount| (&*mount.source, mount.target.as_str()))),
        [("LABEL=etcd", "/var/lib/etcd")]
    );
}

/// Generates JSON of any shape from the keys that the readers know.
fn any_config() -> impl Strategy<Value = serde_json::Value> {
    let keys = "users user name groups sudo chpasswd list password write_files path content encoding permissions owner runcmd \
                ntp servers ca_certs trusted mounts fs_setup disk_setup device layout filesystem hostname fqdn kimg merge_how";
    let keys: Vec<_> = keys.split_whitespace().collect();
    let leaf = prop_oneof![
        Just(json!(null)),
        any::<bool>().prop_map(Into::into),
        any::<i16>().prop_map(Into::into),
        "[a-z/:$ \n.é]{0,6}".prop_map(Into::into)
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        let map = prop::collection::vec((prop::sample::select(keys.clone()), inner.clone()), 0..4)
            .prop_map(serde_json::Value::from_iter);
        prop_oneof![1 => prop::collection::vec(inner, 0..3).prop_map(Into::into), 3 => map]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_cloud_config_reads_the_same_as_json_and_as_yaml(value in any_config()) {
        let read = |text: String| Seed::parse(&files(format!("#cloud-config\n{text}"))).map(|seed| seed.config).ok();
        prop_assert_eq!(read(value.to_string()), read(yaml::to_string(&value).unwrap()));
    }

    #[test]
    fn damaged_user_data_is_read_or_refused_by_name(cut in 0..400_usize, noise in prop::collection::vec(any::<u8>(), 0..4)) {
        let parts = [("text/jinja2", "## template: jinja\n#cloud-config\nfqdn: {{ v1.local_hostname }}"), ("text/plain\nContent-Transfer-Encoding: base64", "IyEvYmluL3No")];
        let mut bytes = mime("b", &parts).into_bytes();
        let at = cut % bytes.len();
        bytes.splice(at..=at, noise);
        if let Err(problem) = Seed::parse(&files(bytes)) {
            prop_assert!(problem.cause.starts_with("user-data"), "{}", problem);
        }
    }

    #[test]
    fn the_words_of_a_command_stay_words(words in prop::collection::vec("[a-z '\"$()`\\\\;\n#*]{0,8}", 1..4)) {
        let script = config(&json!({"runcmd": [words]}).to_string()).config.runcmd.unwrap();
        prop_assert_eq!(shlex::split(body(&script).trim_start_matches("#!/bin/sh\n")), Some(words));
    }
}

#[test]
fn long_chains_deep_multiparts_and_decimal_modes_are_refused_by_name() {
    let cause = |text: String| {
        Seed::parse(&SeedFiles { user_data: text.into(), ..SeedFiles::default() })
            .map(drop)
            .map_err(|problem| problem.cause)
    };
    let template = |body: &str| format!("## template: jinja\n#!/bin/sh\n{body}\n");
    let chain = "+1".repeat(100_000);
    assert!(cause(template(&format!("{{{{ '}}}}'{chain} }}}}"))).unwrap_err().contains("operators"));
    assert_eq!(cause(template(&format!("{{% raw %}}{{{{ {chain}{{% endraw %}}{{{{ '{chain}' }}}} {chain}"))), Ok(()));
    assert_eq!(cause(template(&format!("{{{{ 1{} }}}}", &chain[..380]))), Ok(()));

    let nested: String =
        (0..200).map(|depth| format!("Content-Type: multipart/mixed; boundary=b{depth}x\n\n--b{depth}x\n")).collect();
    assert!(cause(format!("MIME-Version: 1.0\n{nested}")).unwrap_err().contains("multiparts"));
    assert!(
        cause("#cloud-config\nwrite_files: [{path: /etc/a, permissions: 440}]".into())
            .unwrap_err()
            .contains("leading 0")
    );
}

#[test]
fn the_provider_id_has_the_form_of_each_platforms_controller() {
    let uuid = "83679162-1378-4288-a2d4-70e13ec132aa";
    for (platform, meta_data, expected) in [
        (Platform::Ec2, "{instance-id: i-0a, placement: {availability-zone: eu-west-1a}}", "aws:///eu-west-1a/i-0a"),
        (Platform::Hetzner, "instance-id: 42", "hcloud://42"),
        (Platform::OpenStack, &format!("uuid: {uuid}"), &*format!("openstack:///{uuid}")),
        (Platform::OpenStack, "uuid: 0123456789abcdef0123456789abcdef01234567", ""),
        (Platform::NoCloud, "provider-id: proxmox://east/7", "proxmox://east/7"),
        (Platform::NoCloud, "instance-id: a", ""),
    ] {
        let seed = Seed::parse(&SeedFiles { platform, meta_data: meta_data.into(), ..SeedFiles::default() }).unwrap();
        assert_eq!(seed.provider_id.map(|id| id.to_string()).unwrap_or_default(), expected);
    }
}
