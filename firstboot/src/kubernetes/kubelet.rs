//! kubelet: its certificates, its configuration and its unit.

use std::time::SystemTime;

use anyhow::Result;
use fs_err as fs;
use kimg_model::{
    api::join::Certificates,
    decisions::plan::{Plan, resolv_conf},
    formats::pki::{self, Identity},
    values::secret::Secret,
};
use time::OffsetDateTime;

use super::api::Api;
use crate::{
    state::{
        paths::{self, KUBELET_FIRST_CLIENT, KUBELET_STARTED},
        unit_config::{File, OnChange, UnitConfig},
    },
    system::{files, machine::Machine, systemd},
};

/// Returns when the first of kubelet's two certificates expires. Returns `None` if one is missing or damaged, or is
/// for another address or from a CA that is no longer trusted.
pub fn certificates_expire(machine: &Machine, plan: &Plan) -> Option<OffsetDateTime> {
    let serving = identity(machine).filter(|serving| pki::names_address(&serving.certificate, plan.address()))?;
    let client = read_bundle(machine, paths::KUBELET_CLIENT)?;
    let cas = plan.config.trusted_kubernetes_cas();
    // Checking signatures costs time every few seconds, so a cluster with its first CA skips it.
    if !plan.config.key_version().is_first() && ![&serving, &client].iter().all(|it| cas.has_issued(&it.certificate)) {
        return None;
    }
    Some(pki::expiry(&serving.certificate)?.min(pki::expiry(&client.certificate)?))
}

/// Returns the serving certificate with its key, even if it has expired. kubelet never replaces this one.
pub fn identity(machine: &Machine) -> Option<Identity> {
    read_bundle(machine, paths::KUBELET_SERVING)
}

/// Reads a certificate with its key. The key is checked too, because it comes last in a file that may be truncated.
fn read_bundle(machine: &Machine, path: &str) -> Option<Identity> {
    Identity::from_bundle(&fs::read_to_string(machine.path(path)).ok()?)
        .filter(|identity| pki::public_key(&identity.key).is_ok())
}

pub fn install_certificates(machine: &Machine, key: &Secret, certificates: &Certificates) -> Result<()> {
    let with_key = |certificate: &str| format!("{certificate}{}", key.expose());
    files::write(machine.path(paths::KUBELET_SERVING), with_key(&certificates.serving), files::PRIVATE)?;
    files::write(machine.path(KUBELET_FIRST_CLIENT), with_key(&certificates.client), files::PRIVATE)?;
    let draft = machine.path(paths::KUBELET_CLIENT).with_extension("new");
    files::if_present(fs::remove_file(&draft))?;
    fs::os::unix::fs::symlink(machine.path(KUBELET_FIRST_CLIENT), &draft)?;
    Ok(fs::rename(draft, machine.path(paths::KUBELET_CLIENT))?)
}

/// Returns a client for the API, with this node's rights.
pub fn api(machine: &Machine, plan: &Plan) -> Result<Api> {
    Api::new(
        &plan.config.trusted_kubernetes_cas().pem(),
        &Secret::new(fs::read_to_string(machine.path(paths::KUBELET_CLIENT))?),
    )
}

/// Returns whether kubelet has been started in this boot.
pub fn has_started(machine: &Machine) -> bool {
    machine.path(KUBELET_STARTED).exists()
}

/// Starts kubelet, or restarts it if its configuration has changed. Returns when it was first started in this boot.
pub fn start(machine: &Machine, plan: &Plan) -> Result<SystemTime> {
    fs::create_dir_all(machine.path("/etc/kubernetes/manifests"))?;
    write_resolv_conf(machine, plan)?;
    let config = unit_config(machine, plan)?;
    files::write(machine.path(KUBELET_STARTED), "", files::PUBLIC)?;
    config.apply(machine)?;
    Ok(fs::metadata(machine.path(KUBELET_STARTED))?.modified()?)
}

/// Returns whether kubelet was last started with the plan's settings and its current certificates.
pub fn runs_as_planned(machine: &Machine, plan: &Plan) -> bool {
    unit_config(machine, plan).is_ok_and(|config| config.is_applied(machine))
}

fn unit_config(machine: &Machine, plan: &Plan) -> Result<UnitConfig<'static>> {
    let files = [
        ("/etc/kubernetes/kubelet.conf", format!("{:#}\n", plan.kubelet_kubeconfig())),
        ("/var/lib/kubelet/config.yaml", format!("{:#}\n", plan.kubelet_config(memory(machine))?)),
        ("/var/lib/kubelet/kubeadm-flags.env", plan.kubelet_flags()),
    ];
    Ok(UnitConfig {
        unit: systemd::KUBELET,
        on_change: OnChange::Restart,
        files: files.map(|(path, content)| File { path, content, mode: files::PRIVATE }).into(),
        // A restart makes kubelet give its pods tokens from the new service account key.
        other_inputs: [fs::read(machine.path(paths::KUBELET_SERVING))?, plan.config.key_version().to_string().into()]
            .concat(),
    })
}

/// Returns the memory in bytes that kubelet counts as the node's capacity.
fn memory(machine: &Machine) -> Option<u64> {
    let sizes = fs::read_to_string(machine.path("/proc/meminfo")).ok()?;
    Some(sizes.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// Gives pods the host's current resolvers, which DHCP may change.
pub fn write_resolv_conf(machine: &Machine, plan: &Plan) -> Result<()> {
    let host =
        files::if_present(fs::read_to_string(machine.path("/run/systemd/resolve/resolv.conf")))?.unwrap_or_default();
    files::write(machine.path(paths::POD_RESOLV_CONF), resolv_conf(&host, plan.address()), files::PUBLIC).map(drop)
}
