//! The kernel's command line. It is the same for both slots, and for BIOS and UEFI.

use kimg_model::values::architecture::Facts;

use super::root::Root;
use crate::recipe::KernelArgs;

/// The serial ports follow this. The kernel's log goes to every console.
const SCREEN: &str = "console=tty0";
const STANDARD: [&str; 4] = [
    "loglevel=5",
    // Restart after a panic, so that an update on trial falls back to the other slot.
    "panic=10",
    // Read the second partition table if the power failed while the first was being written.
    "gpt",
    "systemd.gpt_auto=0",
];

/// Returns the command line that boots `root`.
pub fn for_slot(root: &Root, args: &KernelArgs, facts: &Facts) -> Vec<String> {
    [root.contents.kernel_arguments(), without_root(args, facts)].concat()
}

/// Returns the command line of the installer. The recipe's arguments come last, so that they take precedence.
pub fn without_root(args: &KernelArgs, facts: &Facts) -> Vec<String> {
    let own = [&[SCREEN], facts.serial_consoles, &STANDARD].concat();
    own.into_iter().map(String::from).chain(args.as_slice().iter().cloned()).collect()
}
