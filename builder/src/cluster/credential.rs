//! `kimg cluster credential`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};
use kimg_cluster::{Folder, operations::credential};
use kimg_model::values::{credential_role::CredentialRole, lifetime::Lifetime, name::Name};

use crate::{stdout, target};

#[derive(Args)]
#[command(group = ArgGroup::new("action").required(true).args(["role", "revoke", "list"]))]
pub struct Credential {
    /// Whom it is for. The nodes log this name
    #[arg(required_unless_present = "list")]
    name: Option<Name>,
    /// `reader` sees status, logs and metrics. `backup` also takes backups. `operator` also upgrades, reboots and uses
    /// kubectl, and so has root on every node
    #[arg(long, value_name = "reader|backup|operator")]
    role: Option<CredentialRole>,
    /// How long it is valid
    #[arg(long, value_name = "SPAN", default_value = "90d", conflicts_with_all = ["revoke", "list"])]
    lifetime: Lifetime,
    /// The folder to write [default: NAME.kimg]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["revoke", "list"])]
    out: Option<PathBuf>,
    /// Make the nodes refuse every credential that NAME was given so far
    #[arg(long)]
    revoke: bool,
    /// Revoke a name that only another copy of the cluster folder knows
    #[arg(long, conflicts_with_all = ["role", "list"])]
    force: bool,
    /// Succeed although some nodes learn of the revocation only later
    #[arg(long, conflicts_with_all = ["role", "list"])]
    allow_skipped: bool,
    /// List the credentials that this folder has issued
    #[arg(long)]
    list: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Credential {
    pub fn run(self, folder: &Folder) -> Result<()> {
        match (&self.name, self.role) {
            (Some(name), Some(role)) => {
                target::report_target(folder)?;
                credential::issue(folder, name, role, self.lifetime, self.out)?;
            }
            (Some(name), None) if self.revoke => {
                target::enter_lab_if_any(folder)?;
                return credential::revocation::run(folder, name, self.force, self.allow_skipped, |it| {
                    stdout::report(it, self.json)
                });
            }
            _ => {}
        }
        stdout::report(&credential::list(folder, self.name.as_ref())?, self.json)
    }
}
