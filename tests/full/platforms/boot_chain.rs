//! The boot chain, on emulated machines. Each is stopped at the stage that its test is about.

use std::{fs, sync::LazyLock};

use kimg_tests::{Run, assert_contains, default_image, disk::Built, images, kimg};

use super::machine::{Firmware, Machine, VIRTIO_DISK};

const POWER_OFF: &str = "reboot: Power down";

/// Two images with different ids. They run the probe in place of Kubernetes.
static OLD: LazyLock<Built> = LazyLock::new(|| probe_image("old"));
static NEW: LazyLock<Built> = LazyLock::new(|| probe_image("new"));

fn probe_image(name: &str) -> Built {
    let folder = images().join(format!("probe-{name}"));
    let recipe = format!(
        r#"
        name = "{name}"
        kubernetes = {{ version = "1.34.3", source = "packages" }}
        os.kernel-args = ["systemd.mask=kimg-firstboot.service", "systemd.wants=probe.service", "odd=$a;b#c"]
        disk.slot-size = "1GiB"
        files = [
            {{ from = "probe", to = "/etc/probe" }},
            {{ from = "probe.service", to = "/etc/systemd/system/probe.service" }},
        ]"#
    );
    fs::create_dir_all(&folder).expect("a new folder");
    for (file, text) in
        [("recipe.toml", &*recipe), ("probe", include_str!("probe")), ("probe.service", include_str!("probe.service"))]
    {
        fs::write(folder.join(file), text).expect("a new file");
    }
    let args = ["build", "recipe.toml", "--format", "raw", "--out", "out"];
    kimg().current_dir(&folder).args(args).succeeds();
    Built::open(folder.join("out"))
}

#[track_caller]
fn reported<'a>(console: &'a str, key: &str) -> &'a str {
    let (_, rest) = console.split_once(&format!("probe {key}=")).unwrap_or_else(|| panic!("no {key} in {console}"));
    rest.lines().next().unwrap_or_default()
}

#[test]
fn under_bios_the_state_is_made_grown_kept_across_images_and_never_reformatted() {
    let machine = Machine::new(&OLD, Firmware::Bios);
    machine.shell("truncate -s 6G disk.raw");
    let first = machine.boot_until(POWER_OFF);
    assert_contains(reported(&first, "usr"), "Read-only file system");
    assert_eq!(reported(&first, "root"), "erofs shared verity V");
    assert_contains(reported(&first, "partitions"), "kimg-root-a 1073741824 kimg-root-b 1073741824 kimg-state ");
    assert_contains(reported(&first, "host-key"), "ssh-ed25519 ");
    assert_contains(reported(&first, "cmdline"), " odd=$a;b#c");
    assert_eq!(["state-gib", "marks"].map(|key| reported(&first, key)), ["4", ""]);

    machine.shell("truncate -s 9G disk.raw");
    let grown = machine.boot_until(POWER_OFF);
    assert_eq!(reported(&grown, "state-gib"), "7");
    assert_eq!(reported(&grown, "marks"), "/etc /home /opt /root /var /var/lib/containerd");

    machine.fill_slot_b(&NEW);
    machine.choose_slots("b", "");
    let updated = machine.boot_until(POWER_OFF);
    assert_contains(&updated, "verified root on /dev/vda4");
    assert_eq!(reported(&updated, "marks"), reported(&grown, "marks"));
    for identity in ["machine-id", "host-key"] {
        assert_eq!([reported(&grown, identity), reported(&updated, identity)], [reported(&first, identity); 2]);
    }

    let state = (OLD.root_offset + 2 * OLD.slot_size) >> 20;
    machine.shell(&format!("fallocate --punch-hole --offset {state}MiB --length 1GiB disk.raw"));
    assert_contains(machine.boot_until("restarting in"), "the state partition /dev/vda5 is damaged");
    machine.shell(&format!("cmp --ignore-initial={state}MiB:0 --bytes=1MiB disk.raw /dev/zero"));
}

#[test]
fn under_uefi_a_first_boot_survives_power_cuts() {
    let machine = Machine::new(&OLD, Firmware::Uefi);
    machine.shell("truncate -s 6G disk.raw");
    machine.boot_until("making slot B");
    machine.boot_until("state on /dev/vda5");
    // Simulates a power cut between writing the first partition table's entries and its header.
    machine.shell("printf torn | dd of=disk.raw bs=512 seek=20 conv=notrunc status=none");
    let console = machine.boot_until(POWER_OFF);
    assert_contains(reported(&console, "usr"), "Read-only file system");
    assert_contains(reported(&console, "cmdline"), " odd=$a;b#c");
    assert_eq!(reported(&console, "state-gib"), "4");
}

#[test]
fn a_disk_that_is_too_small_says_how_large_it_must_be_and_restarts() {
    let console = Machine::new(&Built::open(default_image()), Firmware::Bios).boot_until("sysrq: Resetting");
    assert_contains(&console, "/dev/vda is too small: it has 4609 MiB, and this image needs at least 10753 MiB");
}

#[test]
fn verity_catches_a_flipped_byte_and_the_machine_restarts() {
    let image = Built::open(default_image());
    let machine = Machine::new(&image, Firmware::Bios);
    // EROFS ignores the first kilobyte, so only verity can notice.
    machine.shell(&format!("printf x | dd of=disk.raw bs=1 seek={} conv=notrunc status=none", image.root_offset + 9));
    let console = machine.boot_until("reboot: Restarting system");
    assert_contains(&console, "data block 0 is corrupted");
    assert_contains(&console, "cannot boot: the root file system on /dev/vda3 is damaged");
}

fn with_both_slots(firmware: Firmware) -> Machine {
    let machine = Machine::new(&OLD, firmware);
    machine.shell("truncate -s 6G disk.raw; sgdisk -e disk.raw; sgdisk -n 4:0:+1G disk.raw");
    machine.fill_slot_b(&NEW);
    machine
}

#[test]
fn a_frozen_trial_is_ended_by_the_watchdog_and_falls_back() {
    let machine = with_both_slots(Firmware::Bios);
    // With no device, the kernel's timer stands in.
    for (frozen, watchdog) in [("kernel", "-device i6300esb"), ("systemd", "")] {
        machine.choose_slots("a", "b");
        let devices = format!("{VIRTIO_DISK} {watchdog} -action reboot=reset -smbios type=1,serial=freeze-{frozen}");
        let console = machine.boot_with(&devices, "verified root on /dev/vda3");
        assert_contains(&console, "verified root on /dev/vda4");
        assert_eq!(reported(&console, "frozen"), frozen);
    }
}

fn tries_a_slot_once_and_falls_back(firmware: Firmware) {
    let machine = with_both_slots(firmware);
    let boot = || machine.boot_until("verified root on /dev/vda");

    machine.choose_slots("a", "b");
    assert_contains(boot(), "verified root on /dev/vda4");
    assert_contains(boot(), "verified root on /dev/vda3");

    machine.spoil_kernel("b");
    machine.choose_slots("b", "b");
    let console = boot();
    for stage in ["trying slot b once", "starting slot b", "falling back to slot a", "verified root on /dev/vda3"] {
        assert_contains(&console, stage);
    }
}

#[test]
fn bios_tries_a_slot_once_and_falls_back() {
    tries_a_slot_once_and_falls_back(Firmware::Bios);
}

#[test]
fn uefi_tries_a_slot_once_and_falls_back() {
    tries_a_slot_once_and_falls_back(Firmware::Uefi);
}
