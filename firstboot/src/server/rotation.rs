//! The routes that prepare and accompany a rotation. The keys themselves come as settings.

use anyhow::Result;
use kimg_model::{api::rotation::RotationOutlook, formats::node::Components, values::roles::Role};

use crate::{agent::Agent, etcd::StoredSecrets};

impl Agent {
    fn components(&self) -> Components {
        self.image.components.clone().overlaid(&self.config.components)
    }

    pub fn rotation_outlook(&self) -> Result<RotationOutlook> {
        let mut components = self.components();
        if !self.grant.roles.has(Role::ControlPlane) {
            components = Components { kubelet: components.kubelet, ..Components::default() };
        }
        Ok(RotationOutlook { has_old_slot: self.updates.has_old_slot()?, overridden: components.overridden_keys() })
    }

    pub fn stored_secrets(&self) -> Result<StoredSecrets> {
        Ok(StoredSecrets::new(self.etcd_gateway()?, self.components().etcd_prefix()))
    }
}
