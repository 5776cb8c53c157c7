//! The one VM boot of the quick suite.

use kimg_tests::{Lab, Run, default_image, holding};

#[test]
fn a_uefi_vm_runs_a_pod_that_reaches_a_service() {
    let lab = Lab::up(default_image(), "--driver qemu");
    let machine = "test -d /sys/firmware/efi; ip route show default; findmnt --noheadings --output FSTYPE /; \
        cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables";
    assert_eq!(lab.sh("cp1", machine).succeeds(), "erofs\n1\n1\n");
    holding(lab.kimg("logs cp1").succeeds(), "kimg: verified root").unwrap();

    lab.assert_dns_and_services(900);
}
