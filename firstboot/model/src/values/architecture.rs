//! The processor architectures of nodes, and the one table of all that differs between them.

use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Architecture {
    #[default]
    Amd64,
    Arm64,
}

pub struct Facts {
    /// The name in Debian, in OCI images and in the projects' releases.
    pub name: &'static str,
    /// The name that `uname -m` prints.
    pub machine: &'static str,
    pub conda_subdir: &'static str,
    /// The `e_machine` of an ELF file.
    pub elf_machine: u16,
    /// The folder of shared libraries, and the dynamic loader in it.
    pub libraries: &'static str,
    pub loader: &'static str,
    /// The kernel arguments for the serial ports. The last one that exists becomes `/dev/console`.
    pub serial_consoles: &'static [&'static str],
    pub has_bios: bool,
    /// The default path at which UEFI firmware looks for a boot loader.
    pub efi_loader: &'static str,
    pub efi_stub: &'static str,
    pub grub_efi_platform: &'static str,
    pub grub_packages: &'static [&'static str],
    /// The GPT type of a root partition.
    pub root_partition_type: u128,
    pub microcode: &'static [Microcode],
    pub qemu: Qemu,
}

/// One vendor's updates for its processors.
pub struct Microcode {
    pub package: &'static str,
    /// Where the package installs them, and where the kernel looks for them in the initrd.
    pub folder: &'static str,
    pub early_path: &'static str,
}

/// How QEMU runs a local node.
pub struct Qemu {
    pub program: &'static str,
    pub package: &'static str,
    pub machine: &'static str,
    /// A model that is quick to emulate.
    pub emulated_cpu: &'static str,
    pub firmware_package: &'static str,
    /// The paths of the UEFI firmware's code and variables on Debian, Fedora and Arch.
    pub firmware: [(&'static str, &'static str); 3],
}

const AMD64: Facts = Facts {
    name: "amd64",
    machine: "x86_64",
    conda_subdir: "linux-64",
    elf_machine: 62,
    libraries: "/usr/lib/x86_64-linux-gnu",
    loader: "ld-linux-x86-64.so.2",
    serial_consoles: &["console=ttyS0,115200n8"],
    has_bios: true,
    efi_loader: "EFI/BOOT/BOOTX64.EFI",
    efi_stub: "linuxx64.efi.stub",
    grub_efi_platform: "x86_64-efi",
    grub_packages: &["grub-efi-amd64-bin", "grub-pc-bin"],
    root_partition_type: 0x4f68bce3_e8cd_4db1_96e7_fbcaf984b709,
    microcode: &[
        Microcode {
            package: "intel-microcode",
            folder: "/usr/lib/firmware/intel-ucode",
            early_path: "kernel/x86/microcode/GenuineIntel.bin",
        },
        Microcode {
            package: "amd64-microcode",
            folder: "/usr/lib/firmware/amd-ucode",
            early_path: "kernel/x86/microcode/AuthenticAMD.bin",
        },
    ],
    qemu: Qemu {
        program: "qemu-system-x86_64",
        package: "qemu-system-x86",
        machine: "q35",
        // AVX is slow to emulate, and an AMD model needs the fewest of the kernel's mitigations.
        emulated_cpu: "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq",
        firmware_package: "ovmf",
        firmware: [
            ("/usr/share/OVMF/OVMF_CODE_4M.fd", "/usr/share/OVMF/OVMF_VARS_4M.fd"),
            ("/usr/share/edk2/ovmf/OVMF_CODE.fd", "/usr/share/edk2/ovmf/OVMF_VARS.fd"),
            ("/usr/share/edk2/x64/OVMF_CODE.4m.fd", "/usr/share/edk2/x64/OVMF_VARS.4m.fd"),
        ],
    },
};

const ARM64: Facts = Facts {
    name: "arm64",
    machine: "aarch64",
    conda_subdir: "linux-aarch64",
    elf_machine: 183,
    libraries: "/usr/lib/aarch64-linux-gnu",
    loader: "ld-linux-aarch64.so.1",
    // EC2 has the first kind of port, and most other platforms the second.
    serial_consoles: &["console=ttyS0,115200n8", "console=ttyAMA0,115200n8"],
    has_bios: false,
    efi_loader: "EFI/BOOT/BOOTAA64.EFI",
    efi_stub: "linuxaa64.efi.stub",
    grub_efi_platform: "arm64-efi",
    grub_packages: &["grub-efi-arm64-bin"],
    root_partition_type: 0xb921b045_1df0_41c3_af44_4c6f280d3fae,
    microcode: &[],
    qemu: Qemu {
        program: "qemu-system-aarch64",
        package: "qemu-system-arm",
        machine: "virt,gic-version=max",
        // Later models have pointer authentication, which is slow to emulate.
        emulated_cpu: "neoverse-n1",
        firmware_package: "qemu-efi-aarch64",
        firmware: [
            ("/usr/share/AAVMF/AAVMF_CODE.fd", "/usr/share/AAVMF/AAVMF_VARS.fd"),
            ("/usr/share/edk2/aarch64/QEMU_EFI-pflash.raw", "/usr/share/edk2/aarch64/vars-template-pflash.raw"),
            ("/usr/share/edk2/aarch64/QEMU_CODE.fd", "/usr/share/edk2/aarch64/QEMU_VARS.fd"),
        ],
    },
};

impl Architecture {
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];
    /// The architecture that this program runs on.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    pub fn facts(self) -> &'static Facts {
        match self {
            Self::Amd64 => &AMD64,
            Self::Arm64 => &ARM64,
        }
    }

    pub fn of_elf_machine(machine: u16) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.facts().elf_machine == machine)
    }
}

impl FromStr for Architecture {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.trim().to_ascii_lowercase().replace('-', "_");
        let found = Self::ALL.into_iter().find(|it| [it.facts().name, it.facts().machine].contains(&&*word));
        found.ok_or_else(|| format!("kimg has no images for {text:?}; write \"amd64\" or \"arm64\""))
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.facts().name)
    }
}

crate::serde_as_text!(Architecture);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_has_debians_name_and_the_kernels() {
        let read = |text: &str| text.parse::<Architecture>().map(|it| it.to_string()).ok();
        assert_eq!(["AArch64 ", "arm64"].map(read), [Some("arm64".into()), Some("arm64".into())]);
        assert_eq!(["x86-64", "armhf"].map(read), [Some("amd64".into()), None]);
    }
}
