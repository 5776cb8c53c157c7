//! The settings that `kimg cluster apply` last rolled out, stored in Secrets for nodes that missed them.
//!
//! They are also sealed (encrypted): they contain a node's credential and user-data, and many add-ons can read Secrets.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, *};
use kimg_model::{
    api::settings::Revision,
    formats::pki::{Grant, Holder, Signed},
    values::name::Name,
};
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::join::{Admission, Caller};
use crate::{
    etcd::{LOOPBACK, MembershipApi},
    kubernetes::{api::Written, nodes::View},
    system::http,
};

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
const TYPE: &str = "kimg.local/settings";
const SEALED: &str = "sealed";
/// The key for unsealed settings, which is the only one that a control plane of kimg 0.1 uses.
const PLAIN: &str = "settings";

fn secret_name(holder: &str) -> String {
    format!("kimg-settings-{holder}")
}

impl Admission {
    pub fn publish(&self, signed: &Signed, view: &View) -> Result<()> {
        let revision: Revision =
            self.operator_cas.open(signed).context("the settings lack the operator's signature")?;
        let grant = Grant::from_pem(&revision.config.credential.certificate).context("the settings name no node")?;
        let (name, text) = (secret_name(grant.holder.name()), serde_json::to_vec(signed)?);
        let data = match view.census.has_old_control_plane {
            true => json!({ PLAIN: BASE64_STANDARD.encode(text) }),
            false => json!({ SEALED: self.sealing_key.seal(text)? }),
        };
        let mut secret = json!({ "metadata": { "name": name }, "type": TYPE, "data": data });
        if self.api.create(SECRETS, &secret)? == Written::Conflict {
            secret["data"] = json!({ PLAIN: data[PLAIN], SEALED: data[SEALED] });
            let written = self.api.patch(&format!("{SECRETS}/{name}"), &secret)?;
            ensure!(written == Written::Yes, "someone else is applying settings too");
        }
        Ok(())
    }

    pub fn unpublish(&self, name: &Name) -> Result<()> {
        self.api.delete(&format!("{SECRETS}/{}", secret_name(name.as_str())))
    }

    /// Seals the settings that were published while a control plane ran kimg 0.1.
    pub fn seal_published_settings(&self) -> Result<()> {
        for secret in self.api.list::<Value>(&format!("{SECRETS}?fieldSelector=type%3D{TYPE}"))? {
            let Some(text) = plain_text(&secret) else { continue };
            let (metadata, data) = (&secret["metadata"], json!({ PLAIN: null, SEALED: self.sealing_key.seal(text)? }));
            let sealed = json!({ "metadata": { "name": metadata["name"] }, "data": data });
            // A conflict means that another control plane has sealed or replaced it.
            self.api.write_over(SECRETS, sealed, metadata["resourceVersion"].as_str())?;
        }
        Ok(())
    }

    /// Returns the caller's published settings, if it is allowed to have them.
    pub fn settings_for(&self, caller: &Caller, view: &View) -> Result<Option<Signed>> {
        let Caller { grant, source } = caller;
        let Some((signed, revision)) = self.published(&grant.holder)? else { return Ok(None) };
        let name = match &grant.holder {
            Holder::Node { name, address } if http::resolve(address).contains(source) => name.clone(),
            // A pool's newer credential would let a removed worker rejoin, so only admitted workers may fetch it.
            pool @ Holder::Pool { .. } => {
                let here = view.census.admitted.iter().filter(|(_, node)| node.address == *source);
                let mut names = here.filter_map(|(name, _)| name.parse().ok());
                names.find(|name| pool.covers(name)).context("no Node of its pool has been admitted at its address")?
            }
            _ => return Ok(None),
        };
        let may_have = grant.generation >= self.etcd.tombstone(&LOOPBACK, &name)?
            && !self.exclusions()?.refuses(grant, &name, *source)
            && revision.may_be_sent_to(grant, &self.revocations()?, OffsetDateTime::now_utc());
        Ok(may_have.then_some(signed))
    }

    /// Returns the newer of `own` and the published grant, so that an old seed cannot bring old labels back.
    pub fn latest_grant(&self, own: &Grant) -> Result<Grant> {
        let published = self.published(&own.holder)?;
        let published = published.and_then(|(_, revision)| Grant::from_pem(&revision.config.credential.certificate));
        Ok(published
            .filter(|new| new.generation > own.generation && new.is_same_machine(own))
            .unwrap_or_else(|| own.clone()))
    }

    /// Returns the published settings of a node or pool. Settings that the operator did not sign are ignored.
    fn published(&self, holder: &Holder) -> Result<Option<(Signed, Revision)>> {
        let open = |secret: Value| {
            let text = plain_text(&secret).or_else(|| self.sealing_key.open(secret["data"][SEALED].as_str()?))?;
            let signed: Signed = serde_json::from_slice(&text).ok()?;
            self.operator_cas.open(&signed).map(|revision| (signed, revision))
        };
        Ok(self.api.get(&format!("{SECRETS}/{}", secret_name(holder.name())))?.and_then(open))
    }
}

fn plain_text(secret: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret["data"][PLAIN].as_str()?).ok()
}
