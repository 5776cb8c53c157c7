//! The installer on a CD or a USB stick.

use kimg_tests::{assert_contains, disk::shell, scratch};

use super::harness::{DISK, IMAGE, INSTALLED, SEED_DRIVE, assert_follows_its_seed, equip};
use crate::platforms::machine::{Firmware, Machine};

const CD: &str = "-drive if=none,id=cd,media=cdrom,file=install.iso -device ide-cd,drive=cd,bus=ide.1";
pub const STICK: &str = "-drive if=none,id=stick,format=raw,snapshot=on,file=install.iso \
    -device qemu-xhci -device usb-storage,drive=stick,bootindex=0";

fn sata() -> String {
    format!("{DISK} -device ide-hd,drive=disk,bus=ide.0,bootindex=1")
}

#[test]
fn under_bios_the_cd_installs_to_sata_in_512_mib_and_redoes_an_interrupted_install() {
    let (image, machine) = (&*IMAGE, Machine::without_disk(Firmware::Bios));
    equip(&machine, image, "{}");
    // The disk comes first, so the CD starts only for as long as the disk does not boot.
    let devices = format!("{} {CD},bootindex=2 {SEED_DRIVE} -m 512", sata());
    machine.boot_with(&devices, "writing: ");
    let console = machine.boot_with(&devices, INSTALLED);
    assert_contains(&console, "contains an unfinished install");
    assert_contains(machine.shell("sgdisk -v disk.raw"), "No problems found");
    assert_follows_its_seed(&machine, &sata());
}

#[test]
fn the_usb_stick_refuses_a_disk_with_a_file_system_and_changes_no_byte() {
    let (image, machine) = (&*IMAGE, Machine::without_disk(Firmware::Bios));
    equip(&machine, image, "'/dev/disk/by-id/ata-QEMU_HARDDISK_PRECIOUS'");
    machine.shell("mkfs.ext4 -q disk.raw; cp --sparse=always disk.raw before.raw");
    let console =
        machine.boot_with(&format!("{},serial=PRECIOUS {STICK} {SEED_DRIVE}", sata()), "[install-disk-not-empty]");
    assert_contains(&console, "serial PRECIOUS, contains ext4) was left as it is");
    machine.shell("qemu-img compare -f raw -F raw disk.raw before.raw");
}

#[test]
fn under_uefi_the_cd_installs_to_the_nvme_disk_that_the_seed_names_and_then_only_starts_it() {
    let (image, machine) = (&*IMAGE, Machine::without_disk(Firmware::Uefi));
    equip(&machine, image, "{ serial = 'second' }");
    machine.shell("truncate -s 6G other.raw");
    let other = "-drive if=none,id=other,format=raw,file=other.raw -device nvme,drive=other,serial=FIRST";
    let disks = format!("{other} {DISK} -device nvme,drive=disk,serial=SECOND");
    let with_cd = format!("{disks},bootindex=1 {CD},bootindex=0 {SEED_DRIVE}");
    machine.boot_with(&with_cd, INSTALLED);
    assert_eq!(machine.shell("stat -c %b other.raw"), "0\n");
    assert_contains(assert_follows_its_seed(&machine, &disks), "\"kimg\" from HD(2,GPT");

    assert_contains(machine.boot_with(&with_cd, "reboot: Restarting"), "already contains kimg");
    machine.boot_with(&with_cd, "kimg: starting slot a");
}

#[test]
fn the_installer_has_the_firmware_of_its_drivers() {
    let (initrd, folder) = (IMAGE.dir.join("netboot/initrd"), scratch());
    std::fs::write(folder.path().join("initrd"), zstd::decode_all(std::fs::File::open(initrd).unwrap()).unwrap())
        .unwrap();
    let files = shell(folder.path(), "busybox cpio -t <initrd");
    for file in ["firmware/bnx2/bnx2-mips-09-", "/bnx2.ko", "/igb.ko", "/ixgbe.ko", "/mlx5_core.ko", "/megaraid_sas.ko"]
    {
        assert_contains(&files, file);
    }
}

#[test]
fn the_generic_kernel_finds_microcode_at_the_start_of_its_initrd() {
    let unpack = format!("mcopy -i {}@@2M ::kimg/a/initrd .; busybox cpio -t <initrd", IMAGE.file("raw"));
    let early = shell(scratch().path(), &unpack);
    for vendor in ["GenuineIntel", "AuthenticAMD"] {
        assert_contains(&early, &format!("kernel/x86/microcode/{vendor}.bin\n"));
    }
}
