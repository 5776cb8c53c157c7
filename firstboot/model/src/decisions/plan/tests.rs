//! Tests of the generated configuration.

use serde_json::{Value, json};

use super::*;
use crate::{
    decisions::cluster::tests::Example,
    values::{digest::Digest, paths, yaml},
};

fn interface(name: &str, address: &str) -> Interface {
    Interface { name: name.to_owned(), address: address.parse().unwrap() }
}

fn control_plane(settings: Value) -> Plan {
    let example = Example::new(settings);
    let kubernetes = json!({
        "version": "1.34.3", "network": "builtin", "image-repository": "kimg.local",
        "pause-image": "kimg.local/pause:3.10.1", "etcd-version": "3.5.30", "coredns-version": "1.8.4",
    });
    let image = json!({
        "format": 1, "name": "test", "id": Digest::of(""), "kimg-version": "0", "architecture": "amd64",
        "kubernetes": kubernetes, "containers": [],
    });
    Plan {
        name: "cp1".parse().unwrap(),
        interface: interface("eth1", "10.0.0.11/24"),
        grant: example.grant("cp1"),
        config: example.config("cp1"),
        image: serde_json::from_value(image).unwrap(),
        instance: None,
        in_container: false,
        is_slow: false,
    }
}

#[test]
fn the_address_is_never_loopback_or_the_shared_nat_address() {
    let local =
        [interface("lo", "127.0.0.1/8"), interface("eth0", "10.0.2.15/24"), interface("eth1", "192.168.56.11/24")];
    let [loopback, nat, private] = local.each_ref().map(|interface| interface.address.addr());
    assert_eq!(routed_interface(&[nat, loopback, private], &local).unwrap().name, "eth1");
    assert_eq!(routed_interface(&[nat, loopback], &local).unwrap_err().code.to_string(), "no-route-to-peers");

    let name = "cp1.example.com".parse().unwrap();
    assert_eq!(declared_interface(&name, &[loopback, private], &local).unwrap().name, "eth1");
    let cause = declared_interface(&name, &[loopback], &local).unwrap_err().cause;
    assert!(cause.contains("(which is 127.0.0.1)") && cause.contains("192.168.56.11 on eth1"), "{cause}");
}

#[test]
fn keepalived_always_has_a_peer_so_that_it_never_uses_multicast() {
    let peers = |control_planes: &[[u8; 4]]| {
        let addresses = control_planes.iter().map(|address| (*address).into()).collect();
        let config = control_plane(json!({})).keepalived_config(&addresses).unwrap();
        config.split("unicast_peer {").nth(1).unwrap().split('}').next().unwrap().trim().to_owned()
    };
    assert_eq!(peers(&[[10, 0, 0, 11]]), "10.0.0.10");
    assert_eq!(peers(&[[10, 0, 0, 11], [10, 0, 0, 12]]), "10.0.0.12");
}

#[test]
fn every_component_uses_the_one_address() {
    let plan = control_plane(json!({}));
    let peers = [[10, 0, 0, 11].into(), [10, 0, 0, 12].into()].into();
    assert_eq!(
        yaml::documents(&plan.kubeadm_config(&[].into())).unwrap()[0]["localAPIEndpoint"]["advertiseAddress"],
        "10.0.0.11"
    );
    assert!(plan.kubelet_flags().contains("--node-ip=10.0.0.11"));
    assert!(plan.tunnel_commands("10.244.1.0/24".parse().unwrap()).contains("local 10.0.0.11 dev eth1"));
    assert!(plan.keepalived_config(&peers).unwrap().contains("interface eth1"));
    assert!(
        plan.haproxy_config(&peers, &peers)
            .contains("10.0.0.11:6443 check\n    server 10.0.0.12 10.0.0.12:6443 check backup\n")
    );
}

#[test]
fn a_flag_stays_one_value_whatever_it_contains() {
    let value = "a\"\n---\nkind: Other\n$(reboot) @PORT@";
    let plan = control_plane(json!({ "components": { "api-server": { "--audit-log-path": value, "v": 2 } } }));
    let documents = yaml::documents(&plan.kubeadm_config(&[].into())).unwrap();
    let flags = documents[1]["apiServer"]["extraArgs"].as_array().unwrap();
    assert_eq!(documents.len(), 3);
    assert!(
        flags.contains(&json!({ "name": "audit-log-path", "value": value }))
            && flags.contains(&json!({ "name": "v", "value": "2" }))
    );
}

#[test]
fn a_proxy_is_never_used_inside_the_cluster() {
    let plan = control_plane(json!({ "proxy": { "http": "http://u:p\"\\$x@proxy.test:3128", "no-proxy": [".corp"] } }));
    let file = environment_file(&plan.proxy_environment());
    assert!(file.expose().contains(r#"HTTPS_PROXY="http://u:p\"\\$x@proxy.test:3128""#));
    for exempt in ["10.0.0.10", "10.0.0.21", "10.0.0.0/24", "10.244.0.0/16", "10.96.0.0/12", ".cluster.local", ".corp"]
    {
        assert!(file.expose().split([',', '"']).any(|entry| entry == exempt), "{exempt}");
    }
}

#[test]
fn only_an_old_coredns_loses_the_lines_that_it_cannot_read() {
    let printed =
        [json!({ "metadata": { "name": "coredns" }, "data": { "Corefile": "cache 30 {\n  disable denial x\n}\n" } })
            .to_string()];
    let mut plan = control_plane(json!({}));
    let corefile = |plan: &Plan| {
        plan.addon_objects(&printed, &plan.config.addons).unwrap().pop().unwrap()["data"]["Corefile"].clone()
    };
    assert_eq!(corefile(&plan), "cache 30 {\n}\n");
    plan.image.kubernetes.coredns_version = "v1.12.1".to_owned();
    assert_eq!(corefile(&plan), "cache 30 {\n  disable denial x\n}\n");
}

#[test]
fn the_addons_get_the_clusters_settings_and_keep_the_rest_of_kubeadms() {
    let printed = [
        json!({ "metadata": {}, "data": { "config.conf": "mode: nftables\nconntrack: {maxPerCore: 0, min: null}" } }),
        json!({ "metadata": {}, "data": { "Corefile": ".:53 {\n forward . /etc/resolv.conf {\n }\n}\n" } }),
        json!({ "metadata": { "name": "coredns" }, "spec": { "replicas": 2, "template": {} } }),
    ];
    let dns =
        json!({ "upstreams": ["10.1.0.1", "10.1.0.2:54"], "stub-domains": { "Corp.": "10.2.0.1" }, "replicas": 3 });
    let plan = control_plane(json!({ "dns": dns, "components": { "kube-proxy": { "conntrack": { "min": 5 } } } }));
    let objects = plan.addon_objects(&printed.map(|it| it.to_string()), &plan.config.addons).unwrap();
    let [.., kube_proxy, coredns, deployment] = &objects[..] else { panic!() };
    assert_eq!(
        yaml::documents(kube_proxy["data"]["config.conf"].as_str().unwrap()).unwrap(),
        [json!({ "mode": "nftables", "conntrack": { "maxPerCore": 0, "min": 5 } })]
    );
    let corefile = coredns["data"]["Corefile"].as_str().unwrap();
    let (root, stub) = corefile.split_once("\ncorp:53 {").unwrap();
    assert!(root.contains("forward . 10.1.0.1 10.1.0.2:54 {") && stub.contains("forward . 10.2.0.1 {"), "{corefile}");
    assert_eq!(deployment["spec"]["replicas"], 3);
}

#[test]
fn the_first_pod_subnet_is_predicted_only_for_a_single_default_controller_manager() {
    let alone = |settings| {
        let mut plan = control_plane(settings);
        plan.config.cluster.control_planes.truncate(1);
        plan
    };
    let mut plan = alone(json!({}));
    assert_eq!(plan.first_pod_subnet(), "10.244.0.0/24".parse().ok());
    plan.config.cluster.control_planes.extend_from_within(..);
    assert_eq!(plan.first_pod_subnet(), None);
    let flags = json!({ "components": { "controller-manager": { "node-cidr-mask-size": 25 } } });
    assert_eq!(alone(flags).first_pod_subnet(), None);
}

#[test]
fn a_component_sees_the_files_that_its_flags_name() {
    let flags = json!({
        "audit-policy-file": "/etc/audit.yaml", "audit-log-path": "/var/log/audit/api.log", "etcd-prefix": "/registry",
        "oidc-ca-file": "/etc/kubernetes/files/ca.pem", "client-ca-file": "/etc/kubernetes/pki/ca.crt",
    });
    let mut plan = control_plane(json!({ "components": { "api-server": flags } }));
    plan.config.files.insert("ca.pem".parse().unwrap(), Secret::new(""));
    assert_eq!(Vec::from_iter(plan.named_paths()), ["/etc/audit.yaml", "/registry"]);
    let documents = yaml::documents(&plan.kubeadm_config(&["/etc/audit.yaml".to_owned()].into())).unwrap();
    let mounts = |component: &str| -> Value {
        let volumes = documents[1][component]["extraVolumes"].as_array().unwrap().iter();
        volumes.map(|volume| json!([volume["mountPath"], volume["readOnly"]])).collect()
    };
    assert_eq!(
        mounts("apiServer"),
        json!([["/etc/audit.yaml", true], [paths::FILES, true], ["/var/log/audit", false]])
    );
    assert_eq!(mounts("scheduler"), json!([[paths::FILES, true]]));
}

#[test]
fn a_repeated_flag_keeps_its_order_and_each_of_its_files_is_mounted() {
    let flags =
        json!({ "service-account-issuer": ["z", "b", "a"], "tls-sni-cert-key": ["/a.crt,/a.key:x.example", "/b"] });
    let plan = control_plane(json!({ "components": { "api-server": flags } }));
    let documents = yaml::documents(&plan.kubeadm_config(&[].into())).unwrap();
    let given = documents[1]["apiServer"]["extraArgs"].as_array().unwrap().iter();
    assert!(given.filter(|flag| flag["name"] == "service-account-issuer").map(|flag| &flag["value"]).eq(["z"]));
    let [(name, patch)] = plan.kubeadm_patches().try_into().unwrap();
    let added =
        Vec::from_iter(serde_json::from_str::<Vec<Value>>(&patch).unwrap().iter().map(|it| it["value"].clone()));
    assert_eq!(name, "kube-apiserver+json.json");
    assert_eq!(added, ["--service-account-issuer=b", "--service-account-issuer=a", "--tls-sni-cert-key=/b"]);
    assert_eq!(documents[0]["patches"]["directory"], plan.kubeadm_patch_folder().unwrap());
    assert!(["/a.crt", "/a.key", "/b"].iter().all(|path| plan.named_paths().contains(*path)));
}

#[test]
fn a_node_keeps_a_misspelt_field_and_warns_about_it() {
    let plan = control_plane(json!({ "components": { "kubelet": { "maxPod": 200 } } }));
    assert_eq!(plan.kubelet_config(None).unwrap()["maxPod"], 200);
    assert!(plan.component_faults()[0].ends_with("did you mean `maxPods`?"));
    assert_eq!(control_plane(json!({})).component_faults(), [""; 0]);
}

#[test]
fn node_restriction_is_on_whatever_the_flags_say() {
    let plugins = |flags: Value| -> Value {
        let plan = control_plane(json!({ "components": { "api-server": flags } }));
        let documents = yaml::documents(&plan.kubeadm_config(&[].into())).unwrap();
        let flags = documents[1]["apiServer"]["extraArgs"].as_array().unwrap().iter();
        let flags = flags.map(|flag| (flag["name"].as_str().unwrap(), flag["value"].clone()));
        flags.filter(|(name, _)| name.contains("admission")).collect()
    };
    let required = "NodeRestriction,ValidatingAdmissionPolicy";
    assert_eq!(
        plugins(
            json!({ "enable-admission-plugins": "AlwaysPullImages", "disable_admission_plugins": "NodeRestriction" })
        ),
        json!({ "enable-admission-plugins": format!("{required},AlwaysPullImages") })
    );
    assert_eq!(
        plugins(
            json!({ "enable-admission-plugins": "", "disable-admission-plugins": format!("LimitRanger,{required}") })
        ),
        json!({ "enable-admission-plugins": required, "disable-admission-plugins": "LimitRanger" })
    );
}

#[test]
fn no_static_pod_contains_a_proxy_login() {
    for (url, expected) in [
        ("http://me:s%40cret@proxy.test:3128", "http://127.0.0.1:7448"),
        ("https://me:s%40cret@proxy.test", "http://127.0.0.1:7448"),
        ("socks5://me:s%40cret@10.1.1.1", "socks5://127.0.0.1:7448"),
        ("http://me:s%40cret@proxy.test:port", "http://proxy.test:port"),
        ("http://proxy.test:3128", "http://proxy.test:3128"),
    ] {
        let environment = control_plane(json!({ "proxy": { "http": url } })).static_pod_environment();
        assert!(!format!("{environment:?}").contains("cret"));
        assert_eq!(environment[1], ("HTTPS_PROXY", expected.to_owned()));
    }
    let relays = control_plane(json!({ "proxy": { "https": "https://me:s%40cret@proxy.test" } })).proxy_relays();
    let config = relays[0].haproxy_config(&[[10, 1, 1, 1].into()].into()).unwrap();
    // `me:s@cret`
    assert!(config.expose().contains("Basic bWU6c0BjcmV0") && config.expose().contains("10.1.1.1:443 ssl"));
}

#[test]
fn the_tunnel_accepts_only_nodes_and_uses_no_named_set() {
    use crate::{
        decisions::join::{AdmittedNode, NodeInventory, SelfReport},
        values::wireguard::{Encryption, PublicKey},
    };

    let (plan, own, greeted) = (control_plane(json!({})), "10.244.0.0/24".parse().unwrap(), Default::default());
    let nodes =
        NodeInventory { admitted: [("w1".to_owned(), AdmittedNode::example(21))].into(), ..Default::default() }.mesh();
    let encryption = Some(Encryption { key: PublicKey([0; 32]), is_switching: false });
    let reports = [SelfReport::example(), SelfReport { encryption, ..SelfReport::example() }];
    let [plain, encrypting] = reports.each_ref().map(|report| Mesh::of(report, own, &nodes, &greeted));
    assert!(plan.pod_network_rules(&encrypting, false).contains("ip saddr { 10.0.0.11 } ip daddr 10.0.0.11 accept"));
    let present = "10.244.0.0/24 dev cni0 scope link\n10.244.21.0/24 via 10.244.21.0 dev kimg-vxlan onlink\n";
    let deletes = |mesh| plan.route_commands(mesh, present).matches("route delete").count();
    assert_eq!([&plain, &encrypting].map(deletes), [0, 1]);

    let rules = plan.pod_network_rules(&plain, false);
    assert!(rules.contains("ip saddr { 10.0.0.11, 10.0.0.21 } ip daddr 10.0.0.11 accept") && !rules.contains('@'));
    for rules in [&rules, crate::asset!("templates/metadata-guard.nft")] {
        assert!(!rules.lines().any(|line| ["set ", "map "].iter().any(|word| line.trim().starts_with(word))));
    }
}

#[test]
fn only_a_container_nodes_kubelet_is_told_to_accept_cgroup_v1() {
    let told = |minor, in_container| {
        let mut plan = Plan { in_container, ..control_plane(json!({})) };
        plan.image.kubernetes.version.minor = minor;
        plan.kubelet_config(None).unwrap()["failCgroupV1"] == false
    };
    assert_eq!([told(34, true), told(35, true), told(39, true), told(35, false)], [false, true, true, false]);
}

#[test]
fn the_vip_serves_the_api_servers_range_of_node_ports() {
    for (range, ports) in
        [("", "30000-32767"), ("80-9000", "80-9000"), ("20000+100", "20000-20100"), ("9-1", "30000-32767")]
    {
        let plan = control_plane(json!({ "components": { "api-server": { "service-node-port-range": range } } }));
        let rules = plan.vip_node_port_rules([10, 0, 0, 10].into());
        assert!(rules.contains(&format!("dport {ports} ")) && !rules.contains('@'), "{rules}");
    }
}

#[test]
fn a_node_has_its_instances_id_only_with_a_cloud_provider_and_kubelet_gets_its_flags_as_words() {
    let on_cloud = |settings| Plan { instance: "hcloud://42".parse().ok(), ..control_plane(settings) };
    assert_eq!(on_cloud(json!({})).provider_id(), None);
    let flags = json!({ "image-credential-provider-bin-dir": "/opt/bin" });
    let mut plan = on_cloud(json!({ "cloud-provider": "External", "components": { "kubelet-flags": flags } }));
    plan.config.components.kubelet_flags.0.insert("x".to_owned(), "a\" --b".to_owned().into());
    assert_eq!(plan.provider_id(), plan.instance);
    plan.config.components.kubelet.insert("providerID".to_owned(), "hcloud://7".into());
    assert_eq!(plan.provider_id(), "hcloud://7".parse().ok());
    assert_eq!(plan.kubelet_config(None).unwrap()["providerID"], Value::Null);
    let flags = plan.kubelet_flags();
    assert!(flags.ends_with(" --cloud-provider=external --image-credential-provider-bin-dir=/opt/bin\"\n"), "{flags}");

    for (flag, remedy) in [("x", "no spaces"), ("node_ip", "`address`"), ("read-only-port", "set `readOnlyPort`")] {
        plan.config.components.kubelet_flags.0 = [(flag.to_owned(), "a b".to_owned().into())].into();
        assert!(plan.component_faults()[0].contains(remedy), "{flag}");
    }
}
