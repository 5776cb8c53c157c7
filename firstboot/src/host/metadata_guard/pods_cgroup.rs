//! The parent cgroup of all pods.

use std::{os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;
use fs_err as fs;
use kimg_model::values::{digest::Digest, yaml};

use crate::{
    host::stamp::Lifetime,
    system::{
        files, machine,
        systemd::{Systemctl, Systemd},
    },
};

/// The folder that nft's cgroup paths are relative to.
const CGROUPS: &str = "/sys/fs/cgroup";
/// Where cgroup v2 can be mounted in [`CGROUPS`]: alone, or next to v1.
const HIERARCHIES: [&str; 2] = ["", "unified/"];
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// The greatest supported depth of a container node's cgroup in its host's tree.
const MAX_HOST_LEVELS: usize = 12;

#[derive(PartialEq)]
pub struct PodsCgroup {
    hierarchy: &'static str,
    /// The systemd slices of the cgroup's path, outermost first.
    slices: Vec<String>,
    /// The cgroup's inode. nftables stores this and not the path, so a rule stops matching if the cgroup is recreated.
    id: u64,
}

impl PodsCgroup {
    /// Returns the cgroup, and creates it if kubelet has not yet, because a rule can only name an existing cgroup.
    /// Returns `None` on a container node whose host has no cgroup v2.
    pub fn ensure() -> Result<Option<Self>> {
        let is_mounted = |hierarchy: &&str| Path::new(CGROUPS).join(hierarchy).join("cgroup.controllers").exists();
        let Some(hierarchy) = HIERARCHIES.into_iter().find(is_mounted) else { return Ok(None) };
        let config = files::if_present(fs::read_to_string(KUBELET_CONFIG))?.unwrap_or_default();
        let config = yaml::documents(&config).unwrap_or_default().pop().unwrap_or_default();
        let slices = slices(config["cgroupRoot"].as_str().unwrap_or_default());
        let folder = Path::new(CGROUPS).join(hierarchy).join(slices.join("/"));
        if let Some(unit) = slices.last().filter(|_| !folder.exists()) {
            Systemctl.start(unit)?;
        }
        Ok(Some(Self { hierarchy, slices, id: fs::metadata(folder)?.ino() }))
    }

    /// Has systemd block these addresses at the pods' sockets, which works even if the CNI bypasses netfilter.
    pub fn deny(&self, addresses: &str) -> Result<()> {
        const STAMP: &str = "metadata-guard-sockets";
        let Some(unit) = self.slices.last().filter(|_| !addresses.is_empty() || Lifetime::Boot.path(STAMP).exists())
        else {
            return Ok(());
        };
        // An empty value clears the list. Any other value adds to it.
        let property = format!("IPAddressDeny={addresses}");
        Lifetime::Boot.once(STAMP, Digest::of(format!("{unit} {property}")), || {
            Systemctl.systemctl(&["set-property", "--runtime", unit, "IPAddressDeny=", &property]).map(drop)
        })
    }

    /// Returns nftables expressions that together match every socket of a pod.
    pub fn socket_matches(&self) -> impl Iterator<Item = String> {
        // Older kernels count levels from the host's root, which a container cannot see, so match every possible level.
        let (level, unseen) = (self.slices.len(), if machine::is_container() { MAX_HOST_LEVELS } else { 0 });
        let path = format!("{}{}", self.hierarchy, self.slices.join("/"));
        (level..=level + unseen).map(move |level| format!("socket cgroupv2 level {level} \"{path}\""))
    }
}

/// Returns the slices that lead to the pods' cgroup, named as by kubelet's systemd driver.
fn slices(cgroup_root: &str) -> Vec<String> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_.".contains(c);
    let steps = cgroup_root.split('/').filter(|step| !step.is_empty()).chain(["kubepods"]);
    let steps: Vec<_> = steps.map(|step| step.replace(|c| !is_name(c), "_")).collect();
    (1..=steps.len()).map(|depth| format!("{}.slice", steps[..depth].join("-"))).collect()
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn the_slices_follow_kubelets_cgroup_root() {
        assert_eq!([slices(""), slices("/")], [["kubepods.slice"]; 2]);
        assert_eq!(slices("/my-pods"), ["my_pods.slice", "my_pods-kubepods.slice"]);
    }
}
