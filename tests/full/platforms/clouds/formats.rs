//! The outputs that clouds import, as their documents describe them.

use std::sync::LazyLock;

use kimg_tests::{
    Run, assert_contains, assert_contains_all,
    disk::{Built, shell},
    images, kimg, repository,
};
use serde_json::Value;

use crate::platforms::machine::{Firmware, Machine, VIRTIO_DISK};

const DEFAULT_SIZE: u64 = 18 << 30;
const BOOTED: &str = "waiting for a seed";

pub static IMAGE: LazyLock<Built> = LazyLock::new(|| {
    let (recipe, out) = (repository().join("recipes/default.toml"), images().join("clouds"));
    kimg().arg("build").arg(recipe).args(["--format", "raw,qcow2,gce,azure,kubevirt", "--out"]).arg(&out).succeeds();
    Built::open(out)
});

fn json(machine: &Machine, script: &str) -> Value {
    serde_json::from_str(&machine.shell(script)).unwrap()
}

/// Each of these checks a format, unpacks it, and returns QEMU's name for the format of `disk.raw`.
fn unpack_gce(machine: &Machine, image: &Built) -> &'static str {
    let archive = image.file("gce.tar.gz");
    assert_eq!(
        machine.shell(&format!("tar -xvzf {archive}; stat -c %s disk.raw")),
        format!("disk.raw\n{DEFAULT_SIZE}\n")
    );
    // GCE takes only what `tar --format=oldgnu --sparse` writes.
    let header = machine.shell(&format!("head -c 512 <(gzip -dc {archive}) | tr -c '[:print:]' ."));
    assert_eq!((&header[156..157], &header[257..265]), ("S", "ustar  ."));
    "raw"
}

fn unpack_azure(machine: &Machine, image: &Built) -> &'static str {
    machine.shell(&format!("cp --sparse=always {} disk.raw", image.file("vhd")));
    assert_eq!(json(machine, "qemu-img info -f vpc --output=json disk.raw")["virtual-size"], DEFAULT_SIZE);
    // A fixed disk has type 2, and is the raw disk with a footer.
    let facts = "stat -c %s disk.raw; tail -c 512 disk.raw >footer; head -c 8 footer; od -An -tx1 -j60 -N4 footer";
    assert_eq!(machine.shell(facts), format!("{}\nconectix 00 00 00 02\n", DEFAULT_SIZE + 512));
    "vpc"
}

fn unpack_kubevirt(machine: &Machine, image: &Built) -> &'static str {
    let layout = image.file("kubevirt");
    let seen = json(machine, &format!("skopeo inspect oci:{layout}:latest"));
    assert_eq!((&seen["Architecture"], seen["Layers"].as_array().unwrap().len()), (&"amd64".into(), 1));
    let layer = seen["Layers"][0].as_str().unwrap().replace("sha256:", "copy/");
    let unpack =
        format!("skopeo copy -q oci:{layout}:latest dir:copy; tar -xvvzf {layer} --numeric-owner; mv disk/* disk.raw");
    assert_contains_all(machine.shell(&unpack), &["-r--r----- 107/107", " disk/default.qcow2\n"]);
    assert_eq!(json(machine, "chmod u+w disk.raw; qemu-img info --output=json disk.raw")["virtual-size"], DEFAULT_SIZE);
    "qcow2"
}

const FORMATS: [fn(&Machine, &Built) -> &'static str; 3] = [unpack_gce, unpack_azure, unpack_kubevirt];

#[test]
fn each_is_as_its_platform_demands_and_boots() {
    let image = &*IMAGE;
    for (unpack, firmware) in FORMATS.into_iter().zip([Firmware::Uefi, Firmware::Bios, Firmware::Bios]) {
        let machine = Machine::without_disk(firmware);
        let drive = VIRTIO_DISK.replace("format=raw", &format!("format={}", unpack(&machine, image)));
        assert_contains(machine.boot_with(&drive, BOOTED), "state on /dev/vda5");
    }
}

#[test]
fn each_can_be_signed() {
    let (image, folder) = (&*IMAGE, kimg_tests::scratch());
    let signed = image.sign_with_test_key(&folder.path().join("signed"));
    shell(folder.path(), &format!("qemu-img compare -F raw {} {}", signed.file("qcow2"), signed.file("raw")));
    for unpack in FORMATS {
        let machine = Machine::without_disk(Firmware::SecureBoot);
        let format = unpack(&machine, &signed);
        machine.shell(&format!("qemu-img compare -f {format} -F raw disk.raw {}", signed.file("raw")));
        if format == "vpc" {
            machine.boot_with(&VIRTIO_DISK.replace("format=raw", "format=vpc"), "verified root on /dev/vda3");
        }
    }
}
