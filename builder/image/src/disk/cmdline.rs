//! The kernel's command line. It is the same for both slots, and for BIOS and UEFI.

use super::root::Root;
use crate::recipe::KernelArgs;

const STANDARD: [&str; 6] = [
    // The last console becomes /dev/console. The kernel's log goes to both.
    "console=tty0",
    "console=ttyS0,115200n8",
    "loglevel=5",
    // Restart after a panic, so that an update on trial falls back to the other slot.
    "panic=10",
    // Read the second partition table if the power failed while the first was being written.
    "gpt",
    "systemd.gpt_auto=0",
];

/// Returns the command line that boots `root`.
pub fn for_slot(root: &Root, args: &KernelArgs) -> Vec<String> {
    [root.contents.kernel_arguments(), without_root(args)].concat()
}

/// Returns the command line of the installer. The recipe's arguments come last, so that they take precedence.
pub fn without_root(args: &KernelArgs) -> Vec<String> {
    STANDARD.map(String::from).into_iter().chain(args.as_slice().iter().cloned()).collect()
}
