//! Tests each source with a temporary root folder and a metadata service on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    sync::{Arc, Mutex, mpsc},
};

use fs_err as fs;
use kimg_model::{
    api::status::NodeStatus,
    decisions::cluster::IssuedCredentials,
    formats::{cluster_file::ClusterFile, pki::ClusterKeys},
    values::digest::Digest,
};
use serde_json::json;
use tempfile::TempDir;

use super::{firmware::SERIAL, *};
use crate::{
    system::{files, threads},
    testing::TestNode,
};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
const USER_DATA: &str = "#cloud-config\nruncmd: [x]\n";
const USER_DATA_BASE64: &str = "I2Nsb3VkLWNvbmZpZwpydW5jbWQ6IFt4XQo=";
const FOLDERS_USER_DATA: &str = "/var/lib/cloud/seed/nocloud/user-data";
const NOT_FOLLOWED: &str = "#cloud-config\nmounts: [[ephemeral0, /mnt]]\n";

fn machine(contents: &[(&str, &str)]) -> (Machine, TempDir) {
    let folder = TempDir::new().unwrap();
    let machine = Machine { root: folder.path().into(), ..TestNode::new().machine.clone() };
    for (path, content) in contents {
        files::write(machine.path(path), content, 0o755).unwrap();
    }
    (machine, folder)
}

/// Starts an HTTP server that passes each request to `answer`. Returns the base URL.
fn serve(mut answer: impl FnMut(&str) -> (u16, String) + Send + 'static) -> String {
    kimg_model::formats::pki::tls_provider().install_default().ok();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    threads::start(Box::new(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head = Vec::from_iter((&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let sent = std::io::read_to_string(reader.take(length.unwrap_or(0))).unwrap();
            let (status, body) = answer(&(head.join("\n") + &sent));
            write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    }));
    url
}

fn pages(pages: &[(&str, &str)]) -> impl Fn(&str) -> (u16, String) + Send + use<> {
    let pages: Vec<_> = pages.iter().map(|(path, body)| (format!("GET {path} "), body.to_string())).collect();
    move |head| {
        pages
            .iter()
            .find(|(start, _)| head.starts_with(start))
            .map_or((404, String::new()), |(_, body)| (200, body.clone()))
    }
}

fn look(machine: &Machine) -> Result<Option<Seed>> {
    Ok(find(machine, &|_| Ok(()))?.map(parse).transpose()?.map(|(_, seed)| seed))
}

fn from_service(platform: &str, url: &str) -> Result<Option<Seed>> {
    look(&machine(&[("/proc/cmdline", &format!("ro ds={platform};s={url} quiet"))]).0)
}

/// Returns the instance id, host name, number of keys, and whether the user-data arrived.
fn brief(seed: Result<Option<Seed>>) -> String {
    let seed = seed.unwrap().unwrap();
    let name = seed.hostname.map(|name| name.to_string()).unwrap_or_default();
    format!(
        "{} {name} {} {}",
        seed.instance_id,
        seed.config.accounts.users[0].ssh_keys.len(),
        seed.config.runcmd.is_some()
    )
}

fn code(outcome: Result<Option<Seed>>) -> String {
    outcome.unwrap_err().downcast::<Problem>().unwrap().code.to_string()
}

#[test]
fn the_platform_is_known_from_dmi_alone() {
    for (file, value, expected) in [
        ("product_name", "OpenStack Nova\n", Some(Platform::OpenStack)),
        ("chassis_asset_tag", "HUAWEICLOUD", Some(Platform::OpenStack)),
        ("sys_vendor", "Amazon EC2", Some(Platform::Ec2)),
        ("product_uuid", "ec2e1916-9099-7caf-fd21-012345abcdef", None),
        ("product_name", "Google Compute Engine", Some(Platform::Gce)),
        ("sys_vendor", "Hetzner", Some(Platform::Hetzner)),
        ("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77", Some(Platform::Azure)),
        ("sys_vendor", "Microsoft Corporation", None),
        ("sys_vendor", "VMware, Inc.", Some(Platform::Vmware)),
        ("sys_vendor", "QEMU", None),
    ] {
        let (machine, _folder) = machine(&[(&format!("/sys/class/dmi/id/{file}"), value)]);
        assert_eq!(platform::recognise(&machine).map(|(platform, _)| platform), expected, "{value}");
        assert_eq!(
            platform::recognise(&Machine { has_hardware: false, ..machine }),
            None,
            "a container sees its host's DMI"
        );
    }
}

#[test]
fn drives_are_found_by_label_in_either_case() {
    let (machine, _folder) = machine(&[
        ("/sys/class/block/sr0/dev", "11:0\n"),
        ("/run/udev/data/b11:0", "E:ID_FS_LABEL=cidata\nE:ID_FS_TYPE=iso9660\n"),
        ("/sys/class/block/vdb/dev", "254:16\n"),
        ("/run/udev/data/b254:16", "E:ID_FS_LABEL_FATBOOT=CIDATA\nE:ID_FS_TYPE=vfat\n"),
        ("/sys/class/block/vdc/dev", "254:32\n"),
        ("/run/udev/data/b254:32", "E:ID_FS_LABEL=cidata2\nE:ID_FS_TYPE=vfat\n"),
    ]);
    let drive = |device, kind: &str| drive::Drive { device: machine.path(device), file_system: kind.to_owned() };
    assert_eq!(drive::labelled(&machine, "cidata"), [drive("/dev/vdb", "vfat"), drive("/dev/sr0", "iso9660")]);
    assert_eq!(drive::labelled(&Machine { has_hardware: false, ..machine }, "cidata"), []);
}

#[test]
fn nocloud_reads_a_folder_and_a_hint_overrides_its_host_name() {
    let folder = [
        ("/var/lib/cloud/seed/nocloud/user-data", USER_DATA),
        ("/var/lib/cloud/seed/nocloud/meta-data", "instance-id: a\nlocal-hostname: b"),
    ];
    assert_eq!(brief(look(&machine(&folder).0)), "a b 0 true");
    assert_eq!(brief(look(&machine(&[folder[0], folder[1], ("/proc/cmdline", r"ds=nocloud\;h=c")]).0)), "a c 0 true");
    assert_eq!(look(&machine(&[]).0).unwrap(), None);
}

#[test]
fn nocloud_follows_a_seed_url() {
    let url = serve(pages(&[
        ("/rack-4/user-data", USER_DATA),
        ("/rack-4/meta-data", "instance-id: a"),
        ("/?file=user-data&x", USER_DATA),
    ]));
    let serial = format!("ds=nocloud-net;s={url}/__dmi.chassis-asset-tag__;h=b");
    let seed = look(&machine(&[(SERIAL, &serial), ("/sys/class/dmi/id/chassis_asset_tag", "rack-4\n")]).0);
    assert_eq!(seed.as_ref().unwrap().as_ref().unwrap().served_from, [url[7..].parse().unwrap()]);
    assert_eq!(brief(seed), "a b 0 true");
    assert_eq!(brief(from_service("nocloud", &format!("{url}/?file=%s&x"))), "nocloud  0 true");
    assert_eq!(code(from_service("nocloud", &format!("{url}/elsewhere"))), "metadata-broken");
}

#[test]
fn openstack_is_the_same_on_a_drive_and_over_http() {
    let meta_data = json!({"uuid": "a", "hostname": "b.novalocal", "public_keys": {"mine": KEY}, "network_config": {"content_path": "/content/0000"}});
    let tree = [
        ("/openstack/latest/meta_data.json", &*meta_data.to_string()),
        ("/openstack/latest/vendor_data.json", &*json!({"cloud-init": USER_DATA}).to_string()),
        ("/openstack/content/0000", "iface eth0 inet dhcp"),
    ];
    let over_http = from_service("openstack", &serve(pages(&tree)));
    let paths = tree.map(|(path, _)| format!("/var/lib/cloud/seed/config_drive{path}"));
    let on_disk = look(&machine(&[0, 1, 2].map(|index| (&*paths[index], tree[index].1))).0).unwrap().unwrap();
    assert!(on_disk.network.is_some());
    assert_eq!(over_http.as_ref().unwrap().as_ref().unwrap().digest, on_disk.digest);
    assert_eq!(brief(over_http), "a b 1 true");
}

#[test]
fn ec2_sends_its_token_with_every_request() {
    let pages = pages(&[
        ("/latest/meta-data/instance-id", "i-1"),
        ("/latest/meta-data/local-hostname", "ip-10-0-0-1.one.test two.test"),
        ("/latest/meta-data/public-keys/", "0=mine"),
        ("/latest/meta-data/public-keys/0/openssh-key", KEY),
        ("/latest/user-data", USER_DATA_BASE64),
    ]);
    let url = serve(move |head| match head {
        _ if head.starts_with("PUT /latest/api/token ") && head.contains("token-ttl-seconds: ") => {
            (200, "t0k".to_owned())
        }
        _ if head.contains("x-aws-ec2-metadata-token: t0k") => pages(head),
        _ => (401, String::new()),
    });
    assert_eq!(brief(from_service("ec2", &url)), "i-1 ip-10-0-0-1 1 true");
    assert_eq!(code(from_service("ec2", &serve(|_| (403, String::new())))), "metadata-broken");
}

#[test]
fn gce_gives_the_default_user_only_its_own_keys() {
    let keys = format!("kimg:{KEY} a\nann:{KEY} b\nkimg:{KEY} google-ssh {{\"expireOn\":\"2020\"}}");
    for (blocked, expected) in [("false", "1 b 2 true"), ("TRUE", "1 b 1 true")] {
        let instance = json!({"user-data": USER_DATA_BASE64, "user-data-encoding": "base64", "ssh-keys": keys, "block-project-ssh-keys": blocked});
        let pages = pages(&[
            ("/computeMetadata/v1/instance/id", "1"),
            ("/computeMetadata/v1/instance/name", "b"),
            ("/computeMetadata/v1/instance/zone", "projects/7/zones/east1-a"),
            ("/computeMetadata/v1/project/project-id", "shop"),
            ("/computeMetadata/v1/instance/hostname", "b.c.project.internal"),
            ("/computeMetadata/v1/instance/attributes/?recursive=true", &instance.to_string()),
            (
                "/computeMetadata/v1/project/attributes/?recursive=true",
                &json!({"ssh-keys": format!("kimg:{KEY} c")}).to_string(),
            ),
        ]);
        let url = serve(
            move |head| if head.contains("metadata-flavor: Google") { pages(head) } else { (403, String::new()) },
        );
        assert_eq!(brief(from_service("gce", &url)), expected);
        assert_eq!(from_service("gce", &url).unwrap().unwrap().provider_id, "gce://shop/east1-a/b".parse().ok());
    }
}

#[test]
fn hetzner_may_have_no_user_data() {
    let meta_data = format!(
        "instance-id: 42\nhostname: b\npublic-keys: [{KEY}]\nnetwork-config: {{version: 1, config: [{{type: physical, name: eth0}}]}}"
    );
    let url =
        serve(
            move |head| {
                if head.contains("/hetzner/v1/metadata") { (200, meta_data.clone()) } else { (204, String::new()) }
            },
        );
    assert!(from_service("hetzner", &url).unwrap().unwrap().network.is_some());
    assert_eq!(brief(from_service("hetzner", &url)), "42 b 1 false");
}

#[test]
fn only_noclouds_optional_files_may_be_forbidden() {
    let only = |name: &'static str| {
        serve(move |head| if head.contains(name) { (200, USER_DATA.into()) } else { (403, String::new()) })
    };
    let url = serve(|head| match head {
        _ if head.contains("/user-data") => (200, USER_DATA.into()),
        _ => (if head.contains("/meta-data") { 200 } else { 403 }, String::new()),
    });
    assert_eq!(brief(from_service("nocloud", &url)), "nocloud  0 true");
    assert_eq!(code(from_service("nocloud", &only("/meta-data"))), "metadata-broken");
}

/// Returns a machine on a mock of Azure, the user data that the mock serves, and the reports that it has taken.
fn on_azure() -> ((Machine, TempDir), Arc<Mutex<&'static str>>, mpsc::Receiver<String>) {
    let (user_data, (report, reports)) = (Arc::new(Mutex::new("")), mpsc::channel());
    let served = user_data.clone();
    let url = serve(move |request| {
        let is_wire = request.contains("x-ms-version: 2012-11-30");
        if is_wire && request.starts_with("POST /machine?comp=health ") {
            report.send(request.to_owned()).unwrap();
            return (200, String::new());
        }
        let goal = "<GoalState><Incarnation>3</Incarnation><Container><ContainerId>c</ContainerId><RoleInstanceList>\
            <RoleInstance><InstanceId>i._b</InstanceId></RoleInstance></RoleInstanceList></Container></GoalState>";
        let compute = json!({
            "vmId": "a", "osProfile": { "computerName": "B" }, "publicKeys": [{ "keyData": format!("{KEY}\r\n") }],
            "resourceGroupName": "Shop", "resourceId": "/subscriptions/1/resourceGroups/Shop/providers/Shop/B",
            "userData": *served.lock().unwrap(),
        });
        match request {
            _ if is_wire => (200, goal.to_owned()),
            _ if request.contains("metadata: true") => (200, json!({ "compute": compute }).to_string()),
            _ => (400, String::new()),
        }
    });
    (machine(&[(SERIAL, &format!("ds=azure;s={url}"))]), user_data, reports)
}

#[test]
fn azure_hears_why_a_seed_is_refused_and_then_that_the_machine_is_ready() {
    let ((machine, _folder), user_data, reports) = on_azure();
    *user_data.lock().unwrap() = "I2Nsb3VkLWNvbmZpZwpb";
    let agent = agent_on(&machine);
    let boot = threads::start(Box::new(move || settle(&agent, &any_node, &|_| Ok(())).0));
    let failure = reports.recv_timeout(Duration::from_secs(30)).unwrap();
    assert!(failure.contains("<State>NotReady</State>") && failure.contains("[user-data-invalid]"), "{failure}");
    *user_data.lock().unwrap() = USER_DATA_BASE64;
    let seed = boot.join().unwrap();
    assert_eq!(seed.provider_id, "azure:///subscriptions/1/resourceGroups/shop/providers/Shop/B".parse().ok());
    assert_eq!(brief(Ok(Some(seed))), "a b 1 true");
    let ready = reports.try_recv().unwrap();
    assert!(["Incarnation>3<", "Id>c<", "Id>i._b<", ">Ready<"].iter().all(|part| ready.contains(part)), "{ready}");
}

#[test]
fn azures_disc_is_awaited_early_in_a_boot() {
    let ((machine, _folder), _user_data, _reports) = on_azure();
    files::write(machine.path("/proc/uptime"), "9.51 3.00\n", 0o444).unwrap();
    assert_eq!(code(look(&machine)), "metadata-unreachable");
    files::write(machine.path("/proc/uptime"), "121.00 3.00\n", 0o444).unwrap();
    assert!(look(&machine).is_ok());
}

#[test]
fn azures_custom_data_outlasts_its_disc_until_user_data_is_set() {
    let ((machine, _folder), user_data, _reports) = on_azure();
    let meta_data = json!({ "passed-over-user-data": Digest::of("") }).to_string().into();
    let kept =
        SeedFiles { platform: Platform::Azure, user_data: "#!/bin/sh".into(), meta_data, ..SeedFiles::default() };
    kept_seed::store(&machine, &kept).unwrap();
    let boot = || settle(&agent_on(&machine), &any_node, &|_| Ok(())).0.scripts.len();
    assert_eq!([boot(), boot()], [1, 1]);
    *user_data.lock().unwrap() = USER_DATA_BASE64;
    assert_eq!([boot(), boot()], [0, 0]);
}

#[test]
fn vmware_reads_guestinfo_with_rpctool() {
    let tool = format!(
        "#!/bin/sh\ncase \"$1\" in\n*.userdata) echo {USER_DATA_BASE64};;\n*.userdata.encoding) echo base64;;\n*.vendordata) echo ---;;\n\
         *.metadata) echo '{{instance-id: a, local-hostname: b, public-keys-data: {KEY}}}';;\n*) echo 'No value found' >&2; exit 1;;\nesac\n"
    );
    let vendor = ("/sys/class/dmi/id/sys_vendor", "VMware, Inc.");
    assert_eq!(brief(look(&machine(&[vendor, ("/usr/bin/vmware-rpctool", &tool)]).0)), "a b 1 true");
    assert_eq!(code(look(&machine(&[vendor]).0)), "guestinfo-unreadable");
}

#[test]
fn temporary_errors_are_retried_and_the_last_good_seed_is_kept() {
    let (good, mut failures) = (pages(&[("/user-data", USER_DATA)]), 2_u8);
    let url = serve(move |head| {
        failures = failures.saturating_sub(1);
        if failures > 0 { (503, String::new()) } else { good(head) }
    });
    let (machine, _folder) = machine(&[(SERIAL, &format!("ds=nocloud;s={url}"))]);
    let boot = || {
        let agent = agent_on(&machine);
        (settle(&agent, &any_node, &|_| Ok(())).0, agent.progress.status().problems)
    };
    let (first, problems) = boot();
    assert!(first.config.runcmd.is_some() && problems.is_empty());
    assert_eq!(fs::metadata(machine.path("/var/lib/kimg/seed.json")).unwrap().permissions().mode() & 0o777, 0o600);

    fs::remove_file(machine.path(SERIAL)).unwrap();
    assert_eq!(boot(), (first.clone(), Vec::new()));

    files::write(machine.path("/var/lib/cloud/seed/nocloud/user-data"), "#cloud-config\n[", 0o600).unwrap();
    let (seed, problems) = boot();
    assert_eq!((seed, &*problems[0].code.to_string()), (first, "user-data-invalid"));
}

fn agent_on(machine: &Machine) -> Supervisor {
    let progress = Progress::new(NodeStatus::default(), machine.path("/status.json"), machine.clock.clone());
    Supervisor::new(machine.clone(), progress, TestNode::new().children, Arc::new(|| ()))
}

fn any_node(_: &NodeConfig) -> Result<()> {
    Ok(())
}

fn attach(machine: &Machine, user_data: &str) {
    files::write(machine.path(FOLDERS_USER_DATA), user_data, files::PRIVATE).unwrap();
}

/// Finds and checks the seed, as a node with no stored seed does.
fn first_boot(machine: &Machine) -> Result<Option<Seed>> {
    let files = find(machine, &|_| Ok(()))?.unwrap();
    choose(&agent_on(machine), files, None, &any_node).map(Some)
}

#[test]
fn an_unsupported_seed_is_accepted_only_by_a_node_that_already_runs_on_it() {
    let (machine, _folder) = machine(&[(FOLDERS_USER_DATA, NOT_FOLLOWED)]);
    assert_eq!(code(first_boot(&machine)), "seed-not-followed");
    assert!(kept_seed::files(&machine).unwrap().is_none());

    kept_seed::store(&machine, &find(&machine, &|_| Ok(())).unwrap().unwrap()).unwrap();
    let agent = agent_on(&machine);
    let (kept, is_refused) = settle(&agent, &any_node, &|_| Ok(()));
    assert!(!is_refused && check_followed(&machine, &kept).unwrap_err().cause.contains("`mounts[0][0]`"));

    attach(&machine, &format!("{NOT_FOLLOWED}hostname: changed\n"));
    assert_eq!(settle(&agent, &any_node, &|_| Ok(())), (kept, true));
    assert_eq!(agent.progress.status().problems[0].code.to_string(), "seed-not-followed");

    attach(&machine, USER_DATA);
    assert_eq!(check_followed(&machine, &settle(&agent, &any_node, &|_| Ok(())).0), Ok(()));
}

fn user_data_of_a_new_cluster() -> String {
    let node = json!({"name": "a", "address": "10.0.0.1", "roles": ["etcd", "control-plane"]});
    let cluster: ClusterFile = serde_json::from_value(json!({"name": "c", "node": [node]})).unwrap();
    let now = time::OffsetDateTime::now_utc().truncate_to_second();
    let keys = ClusterKeys::generate(now).unwrap();
    let credentials = IssuedCredentials::none(&cluster).renewed(&cluster, Digest::of([]), &keys, now).unwrap();
    let config = credentials.node_config(&cluster, &cluster.nodes_and_pools().next().unwrap(), &keys);
    format!("#cloud-config\n{}", json!({"kimg": config}))
}

#[test]
fn a_refused_seed_is_a_problem_until_it_is_replaced_or_detached() {
    let [own, other] = [(); 2].map(|()| user_data_of_a_new_cluster());
    let (machine, _folder) = machine(&[(FOLDERS_USER_DATA, &own)]);
    let kept = first_boot(&machine).unwrap().unwrap();
    let belongs = |config: &NodeConfig| match config.cluster_id() == kept.kimg.as_ref().unwrap().cluster_id() {
        true => Ok(()),
        false => Err(Problem::new(Code::SeedOfAnotherNode, "it is for another node", "Detach it").into()),
    };
    for (offending, corrected) in [(&*other, Some(&own)), (&*other, None), ("#cloud-config\n[", None)] {
        let agent = agent_on(&machine);
        attach(&machine, offending);
        assert_eq!(settle(&agent, &belongs, &|_| Ok(())), (kept.clone(), true));
        assert!(is_still_refused(&agent, &belongs));
        let problem = agent.progress.status().problems.remove(0);
        assert!(!problem.is_error());
        let Problem { code, cause, .. } = problem;
        assert_eq!(code.to_string(), if offending == other { "seed-of-another-node" } else { "user-data-invalid" });
        assert!(cause.ends_with("; the node runs on its last good seed"), "{cause}");

        match corrected {
            Some(own) => attach(&machine, own),
            None => fs::remove_file(machine.path(FOLDERS_USER_DATA)).unwrap(),
        }
        assert!(!is_still_refused(&agent, &belongs) && agent.progress.status().problems.is_empty());
    }
}

#[test]
fn the_server_of_a_refused_seed_is_remembered_for_the_guard() {
    let (machine, _folder) = machine(&[(FOLDERS_USER_DATA, USER_DATA)]);
    first_boot(&machine).unwrap();
    let url = serve(pages(&[("/user-data", NOT_FOLLOWED)]));
    files::write(machine.path(SERIAL), format!("ds=nocloud;s={url}"), files::PRIVATE).unwrap();
    assert!(settle(&agent_on(&machine), &any_node, &|_| Ok(())).1);
    assert_eq!(kept_seed::files(&machine).unwrap().unwrap().served_from, [url[7..].parse().unwrap()]);
}

#[test]
fn guestinfo_is_cleared_once_the_seed_is_kept() {
    let tool = r#"#!/bin/sh
        cd "${0%/*}" && set -- $1
        case $1 in
        info-set) echo "$3" >"$2" ;;
        *) cat "$2" 2>/dev/null || { echo 'No value found' >&2; exit 1; } ;;
        esac"#;
    let (machine, _folder) = machine(&[
        ("/sys/class/dmi/id/sys_vendor", "VMware, Inc."),
        ("/usr/bin/vmware-rpctool", tool),
        ("/usr/bin/guestinfo.userdata", NOT_FOLLOWED),
        ("/usr/bin/guestinfo.metadata", "instance-id: a"),
    ]);
    let [user_data, meta_data] = ["user", "meta"].map(|key| machine.path(&format!("/usr/bin/guestinfo.{key}data")));
    let values = || [&user_data, &meta_data].map(|path| fs::read_to_string(path).unwrap());
    let boot = || settle(&agent_on(&machine), &any_node, &|_| Ok(())).0;
    assert_eq!(code(first_boot(&machine)), "seed-not-followed");
    assert_eq!(values(), [NOT_FOLLOWED, "instance-id: a"], "the node has no copy yet");

    fs::write(&user_data, USER_DATA).unwrap();
    let first = boot();
    assert_eq!((values(), boot()), (["---\n"; 2].map(String::from), first));

    fs::write(&user_data, "#cloud-config\nhostname: b").unwrap();
    assert_eq!((brief(Ok(Some(boot()))), values()), ("a b 0 false".into(), ["---\n"; 2].map(String::from)));

    fs::write(&user_data, NOT_FOLLOWED).unwrap();
    let agent = agent_on(&machine);
    let kept = settle(&agent, &any_node, &|_| Ok(())).0;
    assert_eq!((brief(Ok(Some(kept))), values()), ("a b 0 false".into(), ["---\n"; 2].map(String::from)));
    assert_eq!(agent.progress.status().problems[0].code.to_string(), "seed-not-followed");
}

#[test]
fn a_secret_url_is_hidden_in_the_serial_and_refused_on_the_command_line() {
    let url = serve(pages(&[("/user-data?token=hunter2", USER_DATA), ("/user-data?rack=4", USER_DATA)]));
    let hint = |query: &str| format!("ds=nocloud;s={url}/%s?{query}");
    let (by_serial, _folder) = machine(&[(SERIAL, &hint("token=hunter2"))]);
    exposure::hide_serial(&by_serial).unwrap();
    assert_eq!(fs::metadata(by_serial.path(SERIAL)).unwrap().permissions().mode() & 0o777, 0);
    fs::remove_file(by_serial.path(SERIAL)).unwrap();
    assert_eq!(brief(first_boot(&by_serial)), "nocloud  0 true");

    let by_command_line = |query| first_boot(&machine(&[("/proc/cmdline", &hint(query))]).0);
    let refusal = by_command_line("token=hunter2").unwrap_err().to_string();
    assert!(refusal.contains("every pod can read") && !refusal.contains("hunter2"), "{refusal}");
    assert_eq!(brief(by_command_line("rack=4")), "nocloud  0 true");
}

#[test]
fn a_damaged_or_lost_kept_seed_is_restored_from_its_copy() {
    const COPIES: [&str; 2] = ["/var/lib/kimg/seed.json", "/var/lib/kimg/seed.spare"];
    let (machine, _folder) = machine(&[(FOLDERS_USER_DATA, USER_DATA)]);
    let kept = first_boot(&machine).unwrap().unwrap();
    fs::remove_file(machine.path(FOLDERS_USER_DATA)).unwrap();
    let copies = COPIES.map(|path| machine.path(path));
    let whole = fs::read(&copies[0]).unwrap();
    for copy in &copies {
        for left in [None, Some(&[][..]), Some(&whole[..whole.len() / 2]), Some(&[0xff; 64]), Some(b"{\"format\":1}")] {
            left.map_or_else(|| fs::remove_file(copy), |bytes| fs::write(copy, bytes)).unwrap();
            assert_eq!(kept_seed::load(&machine).unwrap().as_ref(), Some(&kept));
            assert_eq!(settle(&agent_on(&machine), &any_node, &|_| Ok(())), (kept.clone(), false));
            assert_eq!(fs::read(copy).unwrap(), whole);
        }
    }
    fs::write(&copies[0], "{\"format\":2}").unwrap();
    assert!(kept_seed::repair(&machine).unwrap_err().to_string().contains("has format 2"));
    copies.iter().for_each(|copy| fs::write(copy, "").unwrap());
    assert_eq!(code(kept_seed::load(&machine)), "state-damaged");
}

#[test]
fn two_drives_conflict_only_if_their_seeds_differ() {
    let drive = |device: &str, user_data: &str| {
        Ok(SeedFiles { origin: format!("the drive {device}"), user_data: user_data.into(), ..SeedFiles::default() })
    };
    let broken = || Err(anyhow::anyhow!("it contains no seed"));
    assert_eq!(drive::agreed(vec![broken(), drive("vdb", "a"), drive("sr0", "a")]).unwrap().unwrap().user_data, b"a");
    let conflict = drive::agreed(vec![drive("vdb", "a"), broken(), drive("sr0", "b")]).err().unwrap();
    let Problem { code, cause, .. } = conflict.downcast().unwrap();
    assert_eq!(
        (&*code.to_string(), &*cause),
        ("seed-conflict", "the drive sr0 and the drive vdb contain different seeds")
    );
}
