//! Reads and writes the ledger. A write fails if another control plane has written since the read.

use anyhow::Result;
use kimg_model::decisions::manifests::{LEDGER, Ledger, Pass, Source};
use serde_json::json;

use crate::kubernetes::{
    api::{Api, CONFIG_MAPS, Written},
    objects::ConfigMap,
};

/// The error of a write that came second. The work starts again from what the ledger then says.
#[derive(Debug, thiserror::Error)]
#[error("another control plane is applying the manifests too")]
pub struct Overtaken;

pub struct Stored {
    pub ledger: Ledger,
    version: Option<String>,
}

impl Stored {
    pub fn read(api: &Api) -> Result<Self> {
        let found = api.get::<ConfigMap>(&format!("{CONFIG_MAPS}/{LEDGER}"))?;
        let version = found.as_ref().map(|found| found.metadata.resource_version.clone());
        Ok(Self { ledger: Ledger::read(&found.unwrap_or_default().data), version })
    }

    /// Edits a source's pass, and saves the ledger if that changes it.
    pub fn change(&mut self, source: &Source, api: &Api, edit: &mut dyn FnMut(&mut Pass)) -> Result<()> {
        let pass = self.ledger.passes.get_mut(source).ok_or(Overtaken)?;
        let before = pass.clone();
        edit(pass);
        if *pass == before { Ok(()) } else { self.save(api) }
    }

    pub fn save(&mut self, api: &Api) -> Result<()> {
        let object = json!({ "metadata": { "name": LEDGER }, "data": self.ledger.patch() });
        let written = api.write_over(CONFIG_MAPS, object, self.version.as_deref())?;
        let again = Self::read(api)?;
        if written == Written::Conflict || again.ledger.passes != self.ledger.passes {
            return Err(Overtaken.into());
        }
        *self = again;
        Ok(())
    }
}
