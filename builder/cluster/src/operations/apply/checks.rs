//! The checks that `apply` makes before it changes any node.

use anyhow::{Result, bail, ensure};
use kimg_base::{size::Size, warning};
use kimg_model::{
    api::routes,
    formats::{cluster_file::ClusterFile, pki::ClusterKeys},
    values::roles::Role,
};

use super::target::Target;
use crate::{folder::Folder, operations::pin};

/// `before` is the cluster file as it was last read.
pub fn check(targets: &[Target], before: &ClusterFile, skips_unreachable: bool) -> Result<()> {
    targets.iter().try_for_each(Target::check_roles)?;
    ensure!(
        targets.iter().any(|target| target.status.is_ok()),
        "no node answers; see `kimg cluster status`, or use `kimg cluster init` for a cluster that is not running"
    );
    for target in targets {
        let (name, Err(error)) = (target.name, &target.status) else { continue };
        let is_vital = target.is_server() && before.nodes.iter().any(|node| node.name == *name);
        ensure!(
            !is_vital || skips_unreachable,
            "cannot reach {name} ({error}), and restarting another node could take the API or etcd's quorum away; \
             bring it back, or add --skip-unreachable"
        );
        warning!("skipping {name}: {error}");
    }
    targets.iter().filter(|target| target.status.is_ok()).try_for_each(|target| check_is_harmless(target, before))
}

/// Makes sure that new keys go only to the machines whose own keys are pinned.
pub fn pin_receivers_of_keys(folder: &Folder, keys: &ClusterKeys, targets: &mut [Target]) -> Result<()> {
    for target in targets.iter_mut() {
        let is_behind = target.is_server() && target.settings().is_some_and(|it| it.key_version != keys.version());
        target.gets_keys = keys.are_being_replaced() || is_behind;
    }
    let reports =
        |gets_keys| targets.iter().filter(move |target| target.gets_keys == gets_keys).map(|target| target.report);
    pin::check_before_sending_keys(folder, reports(true))?;
    pin::check(folder, reports(false)).ok();
    for target in targets.iter_mut().filter(|target| target.gets_keys) {
        target.agent = target.agent.clone().pinned(folder.pin_on_first_sight(target.name, None)?);
    }
    Ok(())
}

/// Refuses changes that would pass the node's trial and still harm the cluster.
fn check_is_harmless(target: &Target, before: &ClusterFile) -> Result<()> {
    let old = target.is_server().then(|| before.nodes_and_pools().find(|old| old.name == target.owner.name));
    let Some(old) = old.flatten() else { return Ok(()) };
    let (old, new) = (&old.settings.components, &target.owner.settings.components);
    if target.has(Role::ControlPlane) {
        new.check_etcd_prefix_unchanged(old)?;
        new.check_old_issuer_kept(old, &before.dns_domain)?;
    }
    // If the cluster file sets no quota, the recipe may, and that is not known here.
    if let Some(quota) =
        new.etcd_quota().filter(|_| target.has(Role::Etcd) && new.etcd.0.contains_key("quota-backend-bytes"))
        && let Some(status) = target.agent.ask::<routes::GetEtcd>().ok().and_then(|report| report.status)
        && status.usage.quota.is_none_or(|present| quota < present)
        && quota <= status.usage.size
    {
        bail!(
            "etcd on {} takes {}, so a quota of {} would stop every write; choose a larger one, or run `kimg cluster \
             etcd defrag` first",
            target.name,
            Size(status.usage.size),
            Size(quota)
        );
    }
    Ok(())
}
