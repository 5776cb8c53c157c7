//! Signs the EFI programs of a finished disk. It uses this machine's programs, so the signing machine needs no cache or
//! lock.

mod key;
mod openpgp;

use std::{
    ffi::OsString,
    io::Write,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_base::program::{self, Program};
use kimg_model::values::architecture::Architecture;

pub use self::key::Key;
use super::{esp, grub, layout::ESP_OFFSET};

const SBSIGN: Program = Program { name: "sbsign", package: "sbsigntool" };
const MCOPY: Program = Program { name: "mcopy", package: "mtools" };

pub struct Signer<'a> {
    key: &'a Key,
    scratch: PathBuf,
    loader: &'static str,
}

impl<'a> Signer<'a> {
    pub fn new(key: &'a Key, scratch: PathBuf, architecture: Architecture) -> Result<Self> {
        SBSIGN.locate().and(MCOPY.locate())?;
        Ok(Self { key, scratch, loader: architecture.facts().efi_loader })
    }

    /// Signs the boot loader and slot A's kernel image.
    pub fn sign_disk(&self, raw: &Path) -> Result<()> {
        let esp = Fat { image: raw, offset: ESP_OFFSET, scratch: &self.scratch };
        let mut loader = esp.read(self.loader)?;
        grub::trust(&mut loader, &openpgp::public_key(self.key))?;
        esp.write(self.loader, &self.program(&loader)?)?;
        let (uki, for_grub) = self.slot_kernel(&esp.read(esp::UKI)?)?;
        esp.write(esp::UKI, &uki)?;
        esp.write(&format!("{}.sig", esp::UKI), &for_grub)
    }

    /// Returns a slot's `uki.efi` signed for the firmware, and the `uki.efi.sig` that GRUB checks.
    pub fn slot_kernel(&self, uki: &[u8]) -> Result<(Vec<u8>, Vec<u8>)> {
        let signed = self.program(uki)?;
        let for_grub = openpgp::signature(self.key, &signed)?;
        Ok((signed, for_grub))
    }

    /// Signs the only program in an ISO's EFI partition.
    pub fn sign_installer(&self, partition: &Path) -> Result<()> {
        let esp = Fat { image: partition, offset: 0, scratch: &self.scratch };
        esp.write(self.loader, &self.program(&esp.read(self.loader)?)?)
    }

    fn program(&self, unsigned: &[u8]) -> Result<Vec<u8>> {
        fs::write(self.scratch.join("unsigned.efi"), unsigned)?;
        fs::write(self.scratch.join("db.pem"), self.key.certificate_pem())?;
        let mut command = SBSIGN.command()?;
        // The key goes through a pipe, so that it is never written to disk.
        command.args(["--key", "/dev/stdin", "--cert", "db.pem", "--output", "signed.efi", "unsigned.efi"]);
        command.current_dir(&self.scratch).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut sbsign = command.spawn().context("cannot start sbsign")?;
        let given =
            sbsign.stdin.take().context("sbsign has no input")?.write_all(self.key.private_pem().expose().as_bytes());
        let outcome = sbsign.wait_with_output()?;
        ensure!(outcome.status.success(), program::Failure::new(SBSIGN.name, outcome.status, &outcome.stderr));
        given?;
        Ok(fs::read(self.scratch.join("signed.efi"))?)
    }
}

/// A FAT file system inside a file.
struct Fat<'a> {
    image: &'a Path,
    offset: u64,
    scratch: &'a Path,
}

impl Fat<'_> {
    const TEMPORARY: &'static str = "fat-file";

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.copy(&format!("::{path}"), Self::TEMPORARY)?;
        Ok(fs::read(self.scratch.join(Self::TEMPORARY))?)
    }

    fn write(&self, path: &str, content: &[u8]) -> Result<()> {
        fs::write(self.scratch.join(Self::TEMPORARY), content)?;
        self.copy(Self::TEMPORARY, &format!("::{path}"))
    }

    fn copy(&self, from: &str, to: &str) -> Result<()> {
        let mut image = OsString::from(self.image);
        image.push(format!("@@{}", self.offset));
        program::run(MCOPY.command()?.current_dir(self.scratch).args(["-n", "-o", "-i"]).arg(image).args([from, to]))
            .map(drop)
    }
}
