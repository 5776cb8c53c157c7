//! Which seed a boot goes on with, and what is kept or hidden of it.

use super::*;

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
