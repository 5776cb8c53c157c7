//! A pool's worker boots from the VHD, in a VM that takes a mock for Azure. Its control plane is a container.

use std::fs;

use kimg_tests::{
    Background, Lab, Run, assert_contains, assert_contains_all, assert_lacks,
    clusters::{ALL_ROLES, node},
    containing,
    disk::shell,
    emulation, eventually,
};
use serde_json::json;

use super::formats::IMAGE;

const MOCK: &str = "10.77.0.254";
const WORKER: &str = "10.77.0.100";
const RESOURCE: &str = "/subscriptions/1/resourceGroups/Shop/providers/Microsoft.Compute/virtualMachines/spot-1";

#[test]
fn a_worker_takes_its_custom_data_reports_ready_and_joins() {
    let cluster =
        format!("name = 'test'\ncloud-provider = 'external'\n{}[[pool]]\nname = 'spot'\n", node("cp1", 11, ALL_ROLES));
    let lab = Lab::up_cluster(&IMAGE.dir, &cluster, "--driver container --no-start");
    lab.kimg("start cp1").succeeds();
    let _running = boot(&lab);
    let console = || emulation::console(&lab.path("console"));

    let printed = eventually(600, || containing(console(), "ready (after"));
    assert_eq!(fs::read_to_string(lab.path("reports")).unwrap(), "Ready \n");
    assert!(printed.find("reported ready to Azure").unwrap() < printed.find("join (after").unwrap());
    // The machine's clock began an hour behind, and no time server answers.
    assert_contains(&printed, "s, to that of cp1");
    lab.assert_ready(&["cp1", "spot-1"]);
    let id = lab.kubectl("get node spot-1 --output=jsonpath={.spec.providerID}").succeeds();
    assert_eq!(id, format!("azure://{}", RESOURCE.replace("Shop", "shop")));

    let options = "-F none -i key -o BatchMode=yes -o StrictHostKeyChecking=accept-new -o UserKnownHostsFile=hosts";
    let on_worker = |script: &str| {
        lab.on_network("ssh").args(options.split(' ')).args([&format!("kimg@{WORKER}"), script]).succeeds()
    };
    on_worker("test $(($(date +%s) - $(cat /sys/class/rtc/rtc0/since_epoch))) -lt 60");
    // No test dials Azure's real addresses, so their rules are only read.
    assert_contains_all(on_worker("sudo nft list table inet kimg-metadata"), &["169.254.169.254", "168.63.129.16"]);
    pods_get_the_identity_and_never_the_seed(&lab);
}

fn boot(lab: &Lab) -> [Background; 3] {
    let key = shell(&lab.path(""), "ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub");
    let compute = json!({
        "vmId": "02aab8a4-74ef-476e-8182-f6d2ba4166a6", "name": "spot-1", "location": "westeurope", "zone": "2",
        "resourceGroupName": "Shop", "resourceId": RESOURCE, "osProfile": { "computerName": "spot-1" },
        "publicKeys": [{ "keyData": key.replace('\n', "\r\n"), "path": "/home/kimg/.ssh/authorized_keys" }],
        "userData": "c2VjcmV0",
    });
    lab.write("instance.json", json!({ "compute": compute }).to_string());
    let seed = shell(&lab.path(""), "base64 -w0 .kimg/seeds/spot/user-data");
    lab.write("disc/ovf-env.xml", include_str!("ovf-env.xml").replace("@SEED@", &seed));
    let prepare = format!(
        "genisoimage -quiet -udf -o disc.udf disc; qemu-img create -q -f qcow2 -F vpc -b {} disk
        ip tuntap add vm mode tap; ip link set vm master lab up; date -u -d '1 hour ago' +%FT%T",
        IMAGE.file("vhd")
    );
    let an_hour_ago = lab.on_network("sh").args(["-ec", &prepare]).succeeds();
    let dhcp = format!(
        "--keep-in-foreground --conf-file=/dev/null --pid-file --port=0 --leasefile-ro --dhcp-range={WORKER},{WORKER}"
    );
    let hardware = format!(
        "-nodefaults -machine q35 -accel tcg,thread=multi -smp 2 -m 1280 -display none -device virtio-rng-pci {} \
         -serial file:console -rtc base={an_hour_ago} -smbios type=1,serial=ds=azure;s=http://{MOCK}:8080 \
         -drive if=virtio,cache=unsafe,file=disk -device virtio-scsi-pci -device scsi-cd,drive=disc \
         -drive if=none,id=disc,media=cdrom,file=disc.udf \
         -netdev tap,id=lab,ifname=vm,script=no,downscript=no -device virtio-net-pci,netdev=lab,romfile=",
        emulation::arguments(&lab.path(""))
    );
    [
        Background::start(lab.on_network("python3").args(["-c", include_str!("azure.py"), MOCK])),
        Background::start(lab.on_network("dnsmasq").args(dhcp.split(' '))),
        Background::start(lab.on_network("qemu-system-x86_64").args(hardware.split_whitespace())),
    ]
}

fn pods_get_the_identity_and_never_the_seed(lab: &Lab) {
    let pods = [("default", "plain", false), ("kube-system", "driver", false), ("default", "controller", true)];
    lab.apply(&pods.map(|(namespace, name, is_on_host)| {
        let main = json!({ "name": "main", "image": "kimg.local/busybox:1", "command": ["sleep", "3600"] });
        let spec = json!({ "nodeName": "spot-1", "hostNetwork": is_on_host, "containers": [main] });
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "namespace": namespace, "name": name }, "spec": spec })
    }));
    for (namespace, name, _) in pods {
        lab.kubectl(&format!("wait -n {namespace} --for=condition=Ready pod/{name} --timeout=300s")).succeeds();
        let get = |path: &str| {
            let headers = "--header Metadata:true --header x-ms-version:2012-11-30";
            let wget = format!("timeout 20 wget -qO- {headers} http://{MOCK}:8080/{path}api-version=2021-08-01");
            lab.kubectl(&format!("exec -n {namespace} {name} -- {wget}")).attempt()
        };
        if name == "plain" {
            assert!(get("metadata/instance?").is_err() && get("machine/?comp=goalstate&").is_err());
            continue;
        }
        let instance = eventually(30, || containing(get("metadata/instance?")?, RESOURCE));
        assert_lacks(instance, "userData");
        assert_contains(get("metadata/identity/oauth2/token?").unwrap(), "of-the-role");
        for closed in ["metadata/instance/compute/userData?", "machine/?comp=goalstate&"] {
            assert_contains(get(closed).unwrap_err(), "403");
        }
    }
}
