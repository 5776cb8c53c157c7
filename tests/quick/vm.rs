//! The one VM boot of the quick suite.

use kimg_tests::{Lab, Run, default_image, eventually, holding};

#[test]
fn a_uefi_vm_runs_a_pod_that_reaches_a_service() {
    let lab = Lab::up(default_image(), "--driver qemu");
    let machine = "test -d /sys/firmware/efi; ip route show default; findmnt --noheadings --output FSTYPE /; \
        cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables";
    assert_eq!(lab.sh("cp1", machine).succeeds(), "erofs\n1\n1\n");
    holding(lab.kimg("logs cp1").succeeds(), "kimg: verified root").unwrap();

    lab.serve("web", "cp1", 900);
    lab.assert_reaches("web", "web", 900);
    eventually(120, || {
        holding(lab.kubectl("exec web -- nslookup kubernetes.default.svc.cluster.local").attempt()?, "10.96.0.1\n")
    });
}
