//! `kimg cluster credential`: gives a colleague or a job a role, and takes it away again.

mod prometheus;
pub mod revocation;

use std::{
    fmt,
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use fs_err as fs;
use kimg_base::{atomic, note, terminal, warning};
use kimg_model::{
    formats::pki::{self, DelegateRecord},
    values::{credential_role::CredentialRole, digest::Digest, lifetime::Lifetime, name::Name},
};
use serde::Serialize;
use time::OffsetDateTime;

use crate::folder::{
    self, Folder,
    cleaning::entries,
    credential::Credential,
    files::{CREDENTIAL, IGNORE},
};

#[derive(Serialize)]
pub struct Listed {
    name: Name,
    role: CredentialRole,
    #[serde(with = "time::serde::rfc3339")]
    expires: OffsetDateTime,
    state: &'static str,
}

#[derive(Serialize)]
pub struct Credentials {
    credentials: Vec<Listed>,
}

impl fmt::Display for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let row = |it: &Listed| {
            vec![it.name.to_string(), it.role.to_string(), it.expires.date().to_string(), it.state.into()]
        };
        f.write_str(&terminal::table(&["NAME", "ROLE", "EXPIRES", "STATE"], self.credentials.iter().map(row)))
    }
}

/// Lists the latest credential of each name, or only that of `only`.
pub fn list(folder: &Folder, only: Option<&Name>) -> Result<Credentials> {
    let (keys, state) = folder.cluster()?;
    let describe = |(name, DelegateRecord { role, serial, expires, issuer }): (&Name, &DelegateRecord)| {
        let state = match () {
            () if *serial < state.issuance.revoked_delegates.floor(name) => "revoked",
            () if *issuer != Digest::of(&keys.operator_ca.certificate) => "rotated",
            () if *expires < OffsetDateTime::now_utc() => "expired",
            () => "valid",
        };
        Listed { name: name.clone(), role: *role, expires: *expires, state }
    };
    let chosen = state.issuance.delegates.iter().filter(|(name, _)| only.is_none_or(|only| only == *name));
    Ok(Credentials { credentials: chosen.map(describe).collect() })
}

/// Writes a credential folder to `out`. It needs no running cluster.
pub fn issue(
    folder: &Folder,
    name: &Name,
    role: CredentialRole,
    lifetime: Lifetime,
    out: Option<PathBuf>,
) -> Result<()> {
    let (locked, keys, mut state) = folder.lock()?;
    let out = out.unwrap_or_else(|| format!("{name}.kimg").into());
    check_is_free(&out, name, &state.cluster.name)?;
    let (now, ca) = (OffsetDateTime::now_utc(), &keys.operator_ca);
    let earlier = state.issuance.delegates.get(name).filter(|it| it.role > role && it.expires > now);
    if let Some(earlier) = earlier.filter(|it| it.serial >= state.issuance.revoked_delegates.floor(name)) {
        ensure!(
            earlier.issuer != Digest::of(&ca.certificate),
            "{name} would keep the role `{}`; run `kimg cluster credential {name} --revoke` first",
            earlier.role
        );
    }
    let identity = state.issuance.delegate(name, role, now.truncate_to_second() + lifetime.0, ca, now)?;
    locked.save_state(&state)?;
    let credential =
        Credential { operator_ca: ca.certificate.clone(), identity, cluster: state.cluster.for_delegates()? };
    atomic::create_folder(&out)?;
    fs::set_permissions(&out, Permissions::from_mode(0o700))?;
    folder::write_json(&out.join(CREDENTIAL), &credential)?;
    atomic::write(&out.join(IGNORE), "*\n", atomic::PUBLIC)?;
    if role == CredentialRole::Reader {
        prometheus::write(&out, &credential)?;
        if !state.issuance.credentials.values().all(|node| pki::names_any_node(&node.certificate)) {
            warning!("Prometheus will not trust the nodes until `kimg cluster apply` has renewed their credentials");
        }
    }
    note!("wrote {0}; {name} uses it as in `kimg cluster status --dir {0}`", out.display());
    if role == CredentialRole::Reader {
        note!("Prometheus can use it too, with {}", out.join("prometheus.yml").display());
    }
    Ok(())
}

/// Only an earlier credential of the same name and cluster is replaced.
fn check_is_free(out: &Path, name: &Name, cluster: &Name) -> Result<()> {
    let is_free = match Folder::from(out.to_owned()).credential()? {
        Some(old) => old.cluster.name == *cluster && old.grant()?.holder.name() == name.as_str(),
        None => !out.is_file() && entries(out)?.is_empty(),
    };
    ensure!(is_free, "{} contains something else, and was left as it is; give --out a new folder", out.display());
    Ok(())
}
