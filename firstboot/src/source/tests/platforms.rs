//! How each platform's seed is found and read.

use super::*;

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
