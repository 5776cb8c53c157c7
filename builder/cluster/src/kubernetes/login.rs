//! A short-lived administrator's certificate: made with the folder's CA, or asked of a control plane by a delegate.

use anyhow::{Result, anyhow};
use kimg_model::{
    api::{login::KubernetesLogin, routes},
    formats::{
        cluster_file::ClusterFile,
        pki::{self, Identity},
    },
    values::roles::Role,
};
use time::OffsetDateTime;

use crate::{client::Client, folder::Folder, kubeconfig};

pub struct Login {
    pub cluster: ClusterFile,
    pub ca: String,
    pub identity: Identity,
}

impl Login {
    pub fn new(folder: &Folder) -> Result<Self> {
        if folder.is_delegated() {
            return Self::of_delegate(folder);
        }
        let (keys, state) = folder.cluster()?;
        let ca = &keys.control_plane.kubernetes_ca;
        let identity = ca.issue(&kubeconfig::administrator(), OffsetDateTime::now_utc(), time::Duration::DAY)?;
        Ok(Self { cluster: state.cluster, ca: keys.trusted_kubernetes_cas().pem(), identity })
    }

    fn of_delegate(folder: &Folder) -> Result<Self> {
        let ((client, state), key) = (Client::open(folder)?, pki::new_key()?);
        client.check_may_call::<routes::LogIn>()?;
        let mut outcome = Err(anyhow!("the credential names no control plane"));
        for peer in state.cluster.peers_with(Role::ControlPlane) {
            outcome = client.server(&peer).call::<routes::LogIn>(&pki::public_key(&key)?);
            if outcome.is_ok() {
                break;
            }
        }
        let KubernetesLogin { certificate, ca } =
            outcome.map_err(|error| error.context("cannot log in to Kubernetes"))?;
        Ok(Self { cluster: state.cluster, ca, identity: Identity { certificate, key } })
    }
}
