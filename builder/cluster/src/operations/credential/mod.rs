//! `kimg cluster credential`: gives a colleague or a job a role, and takes it away again.

mod prometheus;

use std::{
    fmt,
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_base::{atomic, note, parallel, terminal, warning};
use kimg_model::{
    api::routes,
    formats::pki::{self, DelegateRecord},
    values::{credential_role::CredentialRole, digest::Digest, lifetime::Lifetime, name::Name},
};
use serde::Serialize;
use time::OffsetDateTime;

use super::init;
use crate::{
    client::{Client, NodeReport, Survey, is_unknown_route, retry},
    folder::{
        self, Folder,
        cleaning::entries,
        credential::Credential,
        files::{CREDENTIAL, IGNORE},
    },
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

/// Tells every node at once. It needs neither etcd nor the API.
pub fn revoke(folder: &Folder, name: &Name, force: bool, allow_skipped: bool) -> Result<()> {
    let (locked, keys, mut state) = folder.lock()?;
    let role = state.issuance.delegates.get(name).map(|record| record.role);
    ensure!(
        role.is_some() || force,
        "this folder has issued no credential to {name}; `kimg cluster credential --list` shows the names. If another \
         copy of the folder issued it, add --force"
    );
    state.issuance.revoke_delegate(name, OffsetDateTime::now_utc());
    locked.save_state(&state)?;
    let client = Client::new(&keys, &state)?.with_longer_timeout();
    let survey = Survey::take(&client, &state.cluster);
    let tell = |node: &NodeReport| {
        node.answer().map_err(anyhow::Error::msg)?;
        let call = || client.node(&node.peer()).call::<routes::RevokeDelegates>(&state.issuance.revoked_delegates);
        // kimg 0.1 refuses every delegate.
        retry::call(&node.name, call).or_else(|error| if is_unknown_route(&error) { Ok(()) } else { Err(error) })
    };
    let outcomes = survey.nodes.iter().zip(parallel::each(&survey.nodes, tell));
    let mut missed = Vec::from_iter(outcomes.filter(|(_, told)| told.is_err()).map(|(node, _)| node.name.as_str()));
    missed.extend((!survey.has_node_list && !state.cluster.pools.is_empty()).then_some("the pools' workers"));
    let news = format!("not reached: {}. Each learns of the revocation from a control plane", missed.join(", "));
    let is_complete = missed.is_empty();
    init::refresh(&locked, state, &keys).context("the nodes that answered were told")?;
    if role.is_none_or(|role| role == CredentialRole::Operator) {
        warning!(
            "an operator had root on every node; if you do not trust {name}, see \"After a leak\" in docs/security.md"
        );
    }
    ensure!(is_complete || allow_skipped, "{news}. With --allow-skipped, this is no error");
    note!("{}", if is_complete { format!("every node refuses {name}") } else { news });
    Ok(())
}
