//! Replaces a cluster's keys, phase by phase. The cluster folder stores each phase before any node gets it.

use std::{collections::BTreeSet, mem::swap};

use time::OffsetDateTime;

use super::{
    certificate::{Error, Identity, public_key},
    control_plane_keys::{ControlPlaneKeys, SecretsKey},
    keys::{ClusterKeys, OtherKeys, Rotation, id_of_cluster},
    replaced::{AlsoTrusted, KeyVersion, Phase, ReplacedKeys},
    trusted::Trusted,
};
use crate::values::{digest::Digest, key_name::KeyName};

impl ClusterKeys {
    pub fn begin_rotation(&mut self, names: BTreeSet<KeyName>, now: OffsetDateTime) -> Result<(), Error> {
        // Programs look a CA up by its name, so two that are trusted together must not share one.
        let suffix = format!("-{}", self.history.rotations.len() + 2);
        let Self { operator_ca, etcd_ca, mut control_plane, .. } = Self::generate_named(&suffix, now)?;
        control_plane.encryption_key_number = self.control_plane.encryption_key_number + 1;
        self.history.rotations.push(Digest::of(&operator_ca.certificate).short());
        self.rotation =
            Some(Rotation { names, phase: Phase::Trust, other: OtherKeys { operator_ca, etcd_ca, control_plane } });
        Ok(())
    }

    /// Goes on to the next phase, or ends the rotation. Every node must be in the present phase.
    pub fn advance_rotation(&mut self, now: OffsetDateTime) -> Result<(), Error> {
        let Some(mut rotation) = self.rotation.clone() else { return Ok(()) };
        self.rotation = match rotation.phase {
            Phase::Trust => {
                rotation.names.iter().try_for_each(|name| self.switch_to(*name, &mut rotation.other, now))?;
                Some(Rotation { phase: Phase::Move, ..rotation })
            }
            Phase::Move => Some(Rotation { phase: Phase::Drop, ..rotation }),
            Phase::Drop => None,
        };
        Ok(())
    }

    fn switch_to(&mut self, name: KeyName, other: &mut OtherKeys, now: OffsetDateTime) -> Result<(), Error> {
        let (own, new) = (&mut self.control_plane, &mut other.control_plane);
        match name {
            KeyName::OperatorCa => swap(&mut self.operator_ca, &mut other.operator_ca),
            KeyName::EtcdCa => swap(&mut self.etcd_ca, &mut other.etcd_ca),
            KeyName::FrontProxyCa => swap(&mut own.front_proxy_ca, &mut new.front_proxy_ca),
            KeyName::ServiceAccountKey => {
                self.history.service_account_keys.push(public_key(&own.service_account_key)?);
                swap(&mut own.service_account_key, &mut new.service_account_key);
            }
            KeyName::KubernetesCa => {
                own.first_salt = Some(own.salt());
                self.history.cross_certificate = own.kubernetes_ca.cross_sign(&new.kubernetes_ca, now)?;
                self.history.kubernetes_cas.push(own.kubernetes_ca.certificate.clone());
                swap(&mut own.kubernetes_ca, &mut new.kubernetes_ca);
            }
            KeyName::SecretsKey => {
                self.history.secrets_keys.push(own.secrets_key());
                swap(&mut own.encryption_key, &mut new.encryption_key);
                swap(&mut own.encryption_key_number, &mut new.encryption_key_number);
            }
            KeyName::SnapshotKey => {}
        }
        Ok(())
    }

    pub fn are_being_replaced(&self) -> bool {
        self.rotation.is_some() || self.retired_operator_ca.is_some()
    }

    fn phase(&self) -> Phase {
        self.rotation.as_ref().map_or(Phase::Drop, |rotation| rotation.phase)
    }

    pub fn version(&self) -> KeyVersion {
        KeyVersion::of(self.history.rotations.len(), self.phase())
    }

    /// Returns the other keys, if the one of this name is trusted now.
    fn also_trusted(&self, name: KeyName) -> Option<&OtherKeys> {
        self.rotation.as_ref().filter(|it| it.phase < Phase::Drop && it.names.contains(&name)).map(|it| &it.other)
    }

    /// Returns the CA of the credentials that some nodes still have.
    pub fn previous_operator_ca(&self) -> Option<&Identity> {
        let of_rotation = self.also_trusted(KeyName::OperatorCa).filter(|_| self.phase() == Phase::Move);
        self.retired_operator_ca.as_ref().or(of_rotation.map(|other| &other.operator_ca))
    }

    pub fn trusted_kubernetes_cas(&self) -> Trusted {
        let other =
            self.also_trusted(KeyName::KubernetesCa).map(|other| &other.control_plane.kubernetes_ca.certificate);
        Trusted::new(&self.control_plane.kubernetes_ca.certificate, other)
    }

    /// Returns the certificate of every Kubernetes CA that the cluster has had, the first one first.
    pub fn all_kubernetes_cas(&self) -> Vec<String> {
        self.history
            .kubernetes_cas
            .iter()
            .cloned()
            .chain(self.trusted_kubernetes_cas().each().map(str::to_owned))
            .collect()
    }

    pub fn first_kubernetes_ca(&self) -> &str {
        self.history.kubernetes_cas.first().unwrap_or(&self.control_plane.kubernetes_ca.certificate)
    }

    pub fn earlier_service_account_keys(&self) -> &[String] {
        &self.history.service_account_keys
    }

    pub fn earlier_secrets_keys(&self) -> &[SecretsKey] {
        &self.history.secrets_keys
    }

    /// Returns the keys for a control plane's seed.
    pub fn for_control_plane(&self) -> ControlPlaneKeys {
        let other_encryption_key =
            self.also_trusted(KeyName::SecretsKey).map(|other| other.control_plane.secrets_key());
        ControlPlaneKeys { other_encryption_key, ..self.control_plane.clone() }
    }

    /// Returns `None` until the first rotation, so that kimg 0.1 can read the seeds.
    pub fn replaced_keys(&self) -> Option<ReplacedKeys> {
        let certificate =
            |name, ca: fn(&OtherKeys) -> &Identity| Some(ca(self.also_trusted(name)?).certificate.clone());
        let of_service_accounts = self.also_trusted(KeyName::ServiceAccountKey);
        (!self.history.is_empty()).then(|| ReplacedKeys {
            cluster_id: id_of_cluster(self.first_kubernetes_ca()),
            rotations: self.history.rotations.clone(),
            phase: self.phase(),
            also_trusted: AlsoTrusted {
                operator_ca: certificate(KeyName::OperatorCa, |other| &other.operator_ca),
                kubernetes_ca: certificate(KeyName::KubernetesCa, |other| &other.control_plane.kubernetes_ca),
                etcd_ca: certificate(KeyName::EtcdCa, |other| &other.etcd_ca),
                front_proxy_ca: certificate(KeyName::FrontProxyCa, |other| &other.control_plane.front_proxy_ca),
                service_account_key: of_service_accounts
                    .and_then(|it| public_key(&it.control_plane.service_account_key).ok()),
            },
            cross_certificate: self.history.cross_certificate.clone(),
        })
    }
}
