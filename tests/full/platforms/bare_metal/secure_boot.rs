//! `kimg sign`, and signed images under Secure Boot.

use std::sync::LazyLock;

use kimg_tests::{
    Run, assert_contains,
    disk::{Built, TEST_KEY, shell},
    images, kimg, scratch,
};

use super::{
    harness::{IMAGE, INSTALLED, equip},
    iso::STICK,
};
use crate::platforms::machine::{ESP, Firmware, Machine, VIRTIO_DISK};

const REFUSED: &str = "Access Denied";

/// The shared image, signed once in each run.
static SIGNED: LazyLock<Built> = LazyLock::new(|| IMAGE.sign_with_test_key(&images().join("metal/signed")));

/// Changes some text in a file of the ESP, and keeps its length.
fn change(machine: &Machine, file: &str, from: &str, to: &str) {
    let edit = format!("LC_ALL=C sed 's/{from}/{to}/' before >after; if cmp -s before after; then exit 1; fi");
    machine.shell(&format!("mcopy -n -i {ESP} ::{file} before; {edit}; mcopy -o -i {ESP} after ::{file}"));
}

#[test]
fn the_signed_disk_boots_and_tries_slots_and_a_changed_one_is_refused() {
    let signed = &*SIGNED;
    let machine = Machine::new(signed, Firmware::SecureBoot);
    machine.shell(&format!(
        "mkdir b; tar -xf {update} -C b --exclude root; sbverify --cert {TEST_KEY}.pem b/uki.efi
        mcopy -s -i {ESP} b ::kimg/b
        echo 'echo the ESP is in charge; reboot' | tee grub.cfg bios.cfg vmlinuz initrd
        mcopy -o -i {ESP} grub.cfg ::kimg/; mcopy -o -i {ESP} bios.cfg vmlinuz initrd ::kimg/b/",
        update = signed.file("update")
    ));
    machine.choose_slots("a", "b");
    let console = machine.boot_until("verified root on /dev/vda3");
    assert_contains(&console, "trying slot b once");
    assert!(!console.contains("cannot be started") && !console.contains("in charge"), "{console}");

    // Slot B gets the kernel image as it was built, and slot A another root hash.
    machine.shell(&format!(
        "mcopy -n -i {}@@2M ::kimg/a/uki.efi .; mcopy -o -i {ESP} uki.efi ::kimg/b/",
        IMAGE.file("raw")
    ));
    change(&machine, "kimg/a/uki.efi", &signed.root_hash, &"0".repeat(64));
    let console = machine.boot_until("neither slot can be started");
    assert_eq!((console.matches("bad signature").count(), console.contains("trying slot")), (2, false), "{console}");

    change(&machine, "EFI/BOOT/BOOTX64.EFI", "check_signatures=enforce", "check_signatures=relaxed");
    assert!(!machine.boot_until(REFUSED).contains("kimg:"));
}

#[test]
fn the_signed_iso_installs_from_a_usb_stick_and_the_result_boots() {
    let signed = &*SIGNED;
    let machine = Machine::without_disk(Firmware::SecureBoot);
    equip(&machine, signed, "{}");
    assert_contains(machine.boot_with(&format!("{VIRTIO_DISK} {STICK}"), INSTALLED), "the node will wait for one");
    machine.boot_until("state on /dev/vda5");
}

#[test]
fn signing_refuses_keys_that_cannot_work() {
    let folder = scratch();
    let make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout rsa.key -out rsa.pem 2>&1
        openssl genpkey -algorithm ed25519 -out curve.key";
    shell(folder.path(), make);
    let (locked, other) = (format!("{TEST_KEY}.key"), format!("{TEST_KEY}.pem"));
    for (key, certificate, cause) in [
        (&*locked, &*other, "it has a passphrase"),
        ("rsa.key", &other, "is not the certificate of rsa.key"),
        ("curve.key", "rsa.pem", "needs an RSA key"),
        ("rsa.pem", "rsa.key", "holds no private key"),
        ("rsa.key", "rsa.pem", "is not an output of `kimg build`"),
    ] {
        assert_contains(
            kimg().current_dir(&folder).args(["sign", ".", "--key", key, "--cert", certificate]).fails(),
            cause,
        );
    }
}
