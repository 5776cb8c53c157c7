//! The API server, controller manager and scheduler: their keys, kubeconfigs and static pods.

use std::{path::Path, time::Duration};

use anyhow::Result;
use fs_err as fs;
use kimg_model::{
    decisions::plan::{Plan, workloads::CONTROL_PLANE},
    formats::pki::{self, ControlPlaneKeys, Identity, Subject, Trusted, renewal::is_fresh},
    values::digest::Digest,
};
use time::OffsetDateTime;

use super::{kubeadm, kubelet};
use crate::{
    containerd::Containerd,
    state::paths::{self, CONTROL_PLANE_INPUTS, SYSTEM_AUTHORITIES},
    system::{command, files, machine::Machine, systemd},
};

const FOLDER: &str = "/etc/kubernetes";
/// An API server that takes longer to start is on a slow machine.
pub const SLOW_START: Duration = Duration::from_secs(60);
const ROOT_KUBECONFIG: &str = "/root/.kube/config";
/// Files of an earlier run, to be deleted: kubeadm would keep an existing certificate, even a truncated or expired one.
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

/// Writes the files if this boot has not done so yet. No component runs yet, so this need not wait for containerd.
pub fn write_first_files(plan: &Plan, keys: &ControlPlaneKeys) -> Result<()> {
    if Path::new(CONTROL_PLANE_INPUTS).exists() { Ok(()) } else { make_files(plan, keys) }
}

/// Rewrites the files if an input has changed or a renewal is due. That leaves the components and kubelet stopped.
pub fn write_files(machine: &Machine, plan: &Plan, keys: &ControlPlaneKeys, containerd: &Containerd) -> Result<()> {
    let end = fs::read_to_string(paths::API_SERVER_CERTIFICATE).ok().and_then(|pem| pki::expiry(&pem));
    if files::if_present(fs::read_to_string(CONTROL_PLANE_INPUTS))? == Some(inputs(plan, keys)?)
        && end.is_some_and(|end| is_fresh(end, plan.certificate_lifetime(), OffsetDateTime::now_utc()))
    {
        return if kubelet::has_started(machine) { Ok(()) } else { remove_containers(plan, containerd) };
    }
    files::write(CONTROL_PLANE_INPUTS, "", files::PRIVATE)?;
    // A kubelet that never reached an API server removes no pod, so a broken API server would block its replacement.
    machine.systemd.stop(systemd::KUBELET)?;
    remove_containers(plan, containerd)?;
    // The balancer's health checks of etcd use a certificate that it reads only at a start or reload.
    machine.systemd.reload_or_start(systemd::BALANCER)?;
    make_files(plan, keys)
}

/// Removes the components' containers, including those of the last boot, which kubelet would count as crashed.
fn remove_containers(plan: &Plan, containerd: &Containerd) -> Result<()> {
    // Remove the controllers first, or they would crash without their API server.
    CONTROL_PLANE
        .iter()
        .rev()
        .try_for_each(|component| containerd.remove_static_container(component, plan.name.as_str()))
}

fn make_files(plan: &Plan, keys: &ControlPlaneKeys) -> Result<()> {
    let inputs = inputs(plan, keys)?;
    write_users_files(plan)?;
    let folder = Path::new(FOLDER);
    write_keys(plan, keys)?;
    for file in MADE_BY_KUBEADM {
        files::if_present(fs::remove_file(folder.join(file)))?;
    }
    kubeadm::phase(plan, &["certs", "all"])?;
    let chain = fs::read_to_string(paths::API_SERVER_CERTIFICATE)? + plan.config.cross_certificate();
    files::write(paths::API_SERVER_CERTIFICATE, chain, files::PUBLIC)?;
    for user in ["admin", "super-admin", "controller-manager", "scheduler"] {
        kubeadm::phase(plan, &["kubeconfig", user])?;
    }
    if fs::symlink_metadata(ROOT_KUBECONFIG).is_err() {
        fs::create_dir_all("/root/.kube")?;
        fs::os::unix::fs::symlink(folder.join("admin.conf"), ROOT_KUBECONFIG)?;
    }
    write_static_pod(plan, "apiserver")?;
    files::write(CONTROL_PLANE_INPUTS, inputs, files::PRIVATE).map(drop)
}

fn write_keys(plan: &Plan, keys: &ControlPlaneKeys) -> Result<()> {
    let write = |path: &str, content: &str, mode| files::write(Path::new(FOLDER).join(path), content, mode).map(drop);
    let with_other = |own, other| Trusted::new(own, plan.config.also_trusted(other)).pem();
    write(paths::SIGNING_CA, &keys.kubernetes_ca.certificate, files::PUBLIC)?;
    write("pki/ca.key", keys.kubernetes_ca.key.expose(), files::PRIVATE)?;
    write(
        "pki/front-proxy-ca.crt",
        &with_other(&keys.front_proxy_ca.certificate, |it| &it.front_proxy_ca),
        files::PUBLIC,
    )?;
    write("pki/front-proxy-ca.key", keys.front_proxy_ca.key.expose(), files::PRIVATE)?;
    write("pki/sa.key", keys.service_account_key.expose(), files::PRIVATE)?;
    let public_key = pki::public_key(&keys.service_account_key)?;
    write("pki/sa.pub", &with_other(&public_key, |it| &it.service_account_key), files::PUBLIC)?;
    write(paths::ENCRYPTION_CONFIG, keys.encryption_config().expose(), files::PRIVATE)
}

/// Returns a hash of everything that the components read when they start.
fn inputs(plan: &Plan, keys: &ControlPlaneKeys) -> Result<String> {
    let named = kubeadm::named_files(plan);
    let contents = named.iter().map(|path| fs::read(path).map(Digest::of)).collect::<Result<Vec<_>, _>>()?;
    let all = (
        plan.kubeadm_config(&named),
        contents,
        &plan.config.files,
        plan.static_pod_environment(),
        keys,
        &plan.config.replaced_keys,
    );
    // Go programs read the system's CA certificates only once.
    Ok(Digest::of([serde_json::to_vec(&all)?, fs::read(SYSTEM_AUTHORITIES).unwrap_or_default()].concat()).to_string())
}

fn write_users_files(plan: &Plan) -> Result<()> {
    files::if_present(fs::remove_dir_all(paths::FILES))?;
    for (name, text) in &plan.config.files {
        files::write(format!("{}/{name}", paths::FILES), text.expose(), files::PRIVATE)?;
    }
    Ok(())
}

/// Starts the controllers. Call it once the API server is ready, or their retries take its CPU and then back off.
pub fn start_controllers(plan: &Plan, api_server_took: Duration) -> Result<()> {
    let plan = Plan { is_slow: api_server_took > SLOW_START, ..plan.clone() };
    for component in ["controller-manager", "scheduler"] {
        // An existing manifest is from this boot, and rewriting it could restart the pod.
        if !fs::metadata(format!("{FOLDER}/manifests/kube-{component}.yaml")).is_ok_and(|pod| pod.len() > 0) {
            write_static_pod(&plan, component)?;
        }
    }
    Ok(())
}

fn write_static_pod(plan: &Plan, component: &str) -> Result<()> {
    // kubeadm hands its own proxy variables on to the pod.
    command::run(kubeadm::phase_command(plan, &["control-plane", component])?.envs(plan.static_pod_environment()))
        .map(drop)
}

/// Issues the agent's client certificate. It is kept in memory only, and works before the cluster has any RBAC rules.
pub fn own_identity(ca: &Identity, now: OffsetDateTime, lifetime: time::Duration) -> Result<Identity> {
    Ok(ca.issue(&Subject::client("kimg-firstboot", "system:masters"), now, lifetime)?)
}
