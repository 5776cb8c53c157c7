//! How full the machine's state partition and its memory are.

use fs_err as fs;
use kimg_model::api::status::Space;
use nix::sys::statvfs::statvfs;

use crate::system::machine::Machine;

pub fn disk(machine: &Machine) -> Option<Space> {
    let space = statvfs(&machine.path("/var")).ok()?;
    let bytes = |blocks| blocks * space.fragment_size();
    Some(Space { size: bytes(space.blocks()), available: bytes(space.blocks_available()) })
}

pub fn memory(machine: &Machine) -> Option<Space> {
    let sizes = fs::read_to_string(machine.path("/proc/meminfo")).ok()?;
    let bytes = |label| {
        let kib = sizes.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
        Some(kib.parse::<u64>().ok()? << 10)
    };
    Some(Space { size: bytes("MemTotal:")?, available: bytes("MemAvailable:")? })
}
