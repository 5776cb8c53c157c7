//! The API server, controller manager and scheduler: their keys, kubeconfigs and static pods.

use std::{path::Path, time::Duration};

use anyhow::Result;
use fs_err as fs;
use kimg_model::{
    digest::Digest,
    pki::{self, ControlPlaneKeys},
    plan::{Plan, paths},
};

use super::{kubeadm, kubelet};
use crate::system::{command, files, systemd};

const FOLDER: &str = "/etc/kubernetes";
const SLOW_START: Duration = Duration::from_secs(60);
const ROOT_KUBECONFIG: &str = "/root/.kube/config";
/// Lives in memory, so that each boot makes everything afresh, with a new year on each certificate.
const DONE: &str = "/run/kimg/control-plane.done";
/// Left by an earlier run. kubeadm would keep a certificate as it finds it, even half written or expired.
const MADE_BY_KUBEADM: [&str; 12] = [
    "manifests/kube-controller-manager.yaml",
    "manifests/kube-scheduler.yaml",
    "pki/apiserver.crt",
    "pki/apiserver.key",
    "pki/apiserver-kubelet-client.crt",
    "pki/apiserver-kubelet-client.key",
    "pki/front-proxy-client.crt",
    "pki/front-proxy-client.key",
    "admin.conf",
    "super-admin.conf",
    "controller-manager.conf",
    "scheduler.conf",
];

pub fn write_files(plan: &Plan, keys: &ControlPlaneKeys) -> Result<()> {
    let inputs = Digest::of(serde_json::to_vec(&(plan.kubeadm_config(), plan.proxy_environment(), keys))?).to_string();
    if files::if_present(fs::read_to_string(DONE))?.as_ref() == Some(&inputs) {
        return Ok(());
    }
    let folder = Path::new(FOLDER);
    files::write(folder.join("pki/ca.key"), keys.kubernetes_ca.key.expose(), files::PRIVATE)?;
    files::write(folder.join("pki/front-proxy-ca.crt"), &keys.front_proxy_ca.certificate, files::PUBLIC)?;
    files::write(folder.join("pki/front-proxy-ca.key"), keys.front_proxy_ca.key.expose(), files::PRIVATE)?;
    files::write(folder.join("pki/sa.key"), keys.service_account_key.expose(), files::PRIVATE)?;
    files::write(folder.join("pki/sa.pub"), pki::public_key(&keys.service_account_key)?, files::PUBLIC)?;
    files::write(paths::ENCRYPTION_CONFIG, keys.encryption_config().expose(), files::PRIVATE)?;
    for file in MADE_BY_KUBEADM {
        files::if_present(fs::remove_file(folder.join(file)))?;
    }
    kubeadm::phase(plan, &["certs", "all"])?;
    for user in ["admin", "super-admin", "controller-manager", "scheduler"] {
        kubeadm::phase(plan, &["kubeconfig", user])?;
    }
    if fs::symlink_metadata(ROOT_KUBECONFIG).is_err() {
        fs::create_dir_all("/root/.kube")?;
        fs::os::unix::fs::symlink(folder.join("admin.conf"), ROOT_KUBECONFIG)?;
    }
    write_static_pod(plan, "apiserver")?;
    // A kubelet that has never reached an API server removes no pod, so a broken server would block its mended successor.
    systemd::restart_if_running(kubelet::UNIT)?;
    files::write(DONE, inputs, files::PRIVATE).map(drop)
}

/// Once the API server is ready. Any earlier, they would take its CPU with their retries, and then back off for long.
pub fn start_controllers(plan: &Plan, api_server_took: Duration) -> Result<()> {
    let plan = Plan { is_slow: api_server_took > SLOW_START, ..plan.clone() };
    for component in ["controller-manager", "scheduler"] {
        // One that is there is from this boot, and a rewrite could restart it.
        if !fs::metadata(format!("{FOLDER}/manifests/kube-{component}.yaml")).is_ok_and(|pod| pod.len() > 0) {
            write_static_pod(&plan, component)?;
        }
    }
    Ok(())
}

fn write_static_pod(plan: &Plan, component: &str) -> Result<()> {
    // kubeadm hands its own proxy variables on to the pod.
    let proxy = plan.proxy_environment();
    let proxy = proxy.iter().map(|(name, value)| (name, value.expose()));
    command::run(kubeadm::phase_command(plan, &["control-plane", component])?.envs(proxy)).map(drop)
}
