//! `kimg-firstboot support`: writes the node's support archive.

use std::{
    io::{IsTerminal, Write},
    path::Path,
};

use anyhow::{Result, ensure};

use crate::{
    diagnostics::support,
    system::{files, machine::Machine},
};

/// Writes the archive to `target`, or to standard output if `target` is `-`.
pub fn write(target: &Path) -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "the logs can only be read by root; run this with sudo");
    let bytes = support::archive(&Machine::this_one())?;
    if target == "-" {
        ensure!(!std::io::stdout().is_terminal(), "the archive is binary; redirect the output, or name a file");
        return Ok(std::io::stdout().write_all(&bytes)?);
    }
    files::write(std::path::absolute(target)?, bytes, files::PRIVATE)?;
    eprintln!("wrote {}", target.display());
    Ok(())
}
