//! A credential folder: what a delegate has in place of the cluster folder.

use anyhow::{Context, Result, ensure};
use kimg_model::formats::{
    cluster_file::ClusterFile,
    pki::{Grant, Identity},
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::{
    files::{CREDENTIAL, Folder, read_json},
    state::State,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Credential {
    pub operator_ca: String,
    pub identity: Identity,
    /// From [`ClusterFile::for_delegates`].
    pub cluster: ClusterFile,
}

impl Credential {
    pub fn grant(&self) -> Result<Grant> {
        Grant::from_pem(&self.identity.certificate).context("the credential is damaged; ask for a new one")
    }

    pub fn check_not_expired(&self) -> Result<()> {
        let Grant { holder, join_until, .. } = self.grant()?;
        let (name, date) = (holder.name(), join_until.date());
        ensure!(
            OffsetDateTime::now_utc() <= join_until,
            "the credential of {name} expired on {date}; ask for a new one"
        );
        Ok(())
    }
}

impl Folder {
    pub fn credential(&self) -> Result<Option<Credential>> {
        read_json(&self.path().join(CREDENTIAL))
    }

    /// Returns what is known of the cluster, from a cluster folder or a credential folder.
    pub fn known_state(&self) -> Result<State> {
        self.credential()?.map_or_else(|| Ok(self.cluster()?.1), |credential| Ok(State::new(credential.cluster)))
    }
}
