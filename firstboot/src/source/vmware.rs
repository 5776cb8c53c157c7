//! VMware's guestinfo variables, which only open-vm-tools can read.

use std::process::Command;

use anyhow::{Context, Result, bail};
use kimg_model::{
    problem::Problem,
    seed::{Platform, SeedFiles, decode_base64},
};

use super::{Machine, http::broken};

const TOOL: &str = "/usr/bin/vmware-rpctool";

pub fn read(machine: &Machine) -> Result<Option<SeedFiles>> {
    if !machine.path(TOOL).exists() {
        let cause = "this is a VMware guest with no seed drive, and the image cannot read guestinfo";
        let remedy = "Add `open-vm-tools` to the recipe's `[os] packages`, or attach a `cidata` drive";
        bail!(Problem::new("guestinfo-unreadable", cause, remedy));
    }
    let (user_data, meta_data) = (decoded(machine, "userdata")?, decoded(machine, "metadata")?);
    if user_data.is_empty() && meta_data.is_empty() {
        return Ok(None);
    }
    let (origin, vendor_data) = ("VMware's guestinfo".to_owned(), decoded(machine, "vendordata")?);
    Ok(Some(SeedFiles {
        platform: Platform::Vmware,
        origin,
        user_data,
        meta_data,
        vendor_data,
        ..SeedFiles::default()
    }))
}

/// Undoes the base64. Gzip is undone later, within the seed's limit.
fn decoded(machine: &Machine, key: &str) -> Result<Vec<u8>> {
    let value = variable(machine, key)?;
    if value.is_empty() {
        return Ok(value);
    }
    let encoding = variable(machine, &format!("{key}.encoding"))?.trim_ascii().to_ascii_lowercase();
    if !encoding.ends_with(b"base64") && !encoding.ends_with(b"b64") {
        return Ok(value);
    }
    Ok(decode_base64(&value).ok_or_else(|| broken(format!("`guestinfo.{key}` is declared as base64, but is not")))?)
}

fn variable(machine: &Machine, key: &str) -> Result<Vec<u8>> {
    let output = Command::new(machine.path(TOOL)).arg(format!("info-get guestinfo.{key}")).output().context(TOOL)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    match output.stdout.trim_ascii() {
        _ if complaint.contains("No value found") => Ok(Vec::new()),
        _ if !output.status.success() => bail!(broken(format!("cannot read `guestinfo.{key}`: {}", complaint.trim()))),
        // `---` is what remains of a value that has been redacted.
        b"" | b"---" => Ok(Vec::new()),
        _ => Ok(output.stdout),
    }
}
