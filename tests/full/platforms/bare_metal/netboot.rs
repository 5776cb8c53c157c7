//! The installer over iPXE.

use kimg_tests::{Background, Run, assert_contains, assert_lacks, eventually};
use serde_json::json;

use super::harness::{DISK, IMAGE, INSTALLED, MAC, assert_follows_its_seed, equip};
use crate::platforms::machine::{Firmware, Machine, VIRTIO_DISK};

/// A network with no way out. QEMU runs `serve` for each connection to its one server.
const NETWORK: &str = "-netdev user,id=net,restrict=on,ipv6=off,guestfwd=tcp:10.0.2.100:80-cmd:./serve,\
    bootfile=http://10.0.2.100/kimg/boot.ipxe";

#[test]
fn ipxe_installs_by_mac_erases_on_request_and_then_only_starts_the_disk() {
    let (image, machine) = (&*IMAGE, Machine::without_disk(Firmware::Bios));
    equip(&machine, image, "{ size = '6GiB', erase = true }");
    machine.shell(&format!(
        r"mkfs.ext4 -q disk.raw; mkdir www; cp -rs '{}/netboot' www/kimg; cp -r .kimg/netboot/seeds www/kimg
        printf '#!/bin/sh\nexec busybox httpd -i -h www\n' >serve; chmod +x serve",
        image.dir.display()
    ));
    let disk = format!("{DISK} -device virtio-scsi-pci -device scsi-hd,drive=disk");
    // The BIOS copies iPXE's words to the serial port.
    let from_network =
        |mac| format!("{disk} {NETWORK} -device e1000,netdev=net,mac={mac},bootindex=0 -machine graphics=off");

    machine.boot_with(&from_network("52:54:00:ab:00:99"), "there is no seeds/52-54-00-ab-00-99");
    assert_contains(machine.boot_with(&from_network(MAC), INSTALLED), "contains ext4");
    assert_follows_its_seed(&machine, &disk);

    machine.shell("rm www/kimg/image.kimg");
    machine.choose_slots("a", "b");
    let console = machine.boot_with(&from_network(MAC), "verified root on /dev/sda3");
    for stage in ["already contains kimg", "slot b cannot be started", "starting slot a"] {
        assert_contains(&console, stage);
    }
    assert_contains(machine.shell("mtype -i disk.raw@@2M ::kimg/grubenv"), "kimg_try=\n");
}

#[test]
fn the_installer_reaches_its_server_by_the_seeds_address_on_a_vlan_of_a_bond() {
    let (image, machine) = (&*IMAGE, Machine::without_disk(Firmware::Bios));
    equip(&machine, image, "{}");
    let network = json!({
        "version": 2,
        "ethernets": { "a": { "match": { "macaddress": MAC } } },
        "bonds": { "bond0": { "interfaces": ["a"], "parameters": { "mode": "active-backup" } } },
        "vlans": { "vlan7": { "id": 7, "link": "bond0", "addresses": ["10.0.2.21/24"] } },
    });
    let seed = format!("www/kimg/seeds/{}", MAC.replace(':', "-"));
    machine.shell(&format!(
        r"mkdir www; cp -rs '{}/netboot' www/kimg; cp -r .kimg/netboot/seeds www/kimg; echo '{network}' >{seed}/network-config
        printf '#!/bin/sh\nexec busybox httpd -i -h www\n' >serve; chmod +x serve",
        image.dir.display()
    ));
    let _switch = Background::start(machine.command("python3").args(["-c", include_str!("switch.py")]));
    eventually(10, || machine.command("test").args(["-S", "port"]).attempt());
    let cables = "-netdev stream,id=uplink,addr.type=unix,addr.path=uplink -netdev hubport,id=a,hubid=0,netdev=uplink \
        -netdev hubport,id=b,hubid=0,netdev=net -netdev stream,id=port,addr.type=unix,addr.path=port";
    let card = format!("-device e1000,netdev=port,mac={MAC},bootindex=0");
    let console = machine.boot_with(&format!("{VIRTIO_DISK} {NETWORK} {cables} {card}"), INSTALLED);
    assert_contains(&console, "using the seed's network settings");
    assert_lacks(&console, "using DHCP");
    assert_contains(machine.shell("cat tagged"), "10.0.2.21");
}
