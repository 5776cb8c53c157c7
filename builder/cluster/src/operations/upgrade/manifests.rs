//! The part of an upgrade that is about the updates' manifests: the check before it, and the wait after it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kimg_base::{note, parallel, report::step, update::Update, wait, warning};
use kimg_model::{
    api::{manifests::ApplyNow, routes},
    decisions::{
        manifests::{Source, is_replaced},
        upgrade::{Node, Survey, UpgradePlan},
    },
    formats::{cluster_file::ClusterFile, manifest::ObjectName, update::Release},
    values::{
        problem::{Code, Problem},
        roles::Role,
        version::Minor,
    },
};

use super::survey;
use crate::{
    client::{self, Client},
    folder::Folder,
    kubernetes::api::Api,
    operations::manifests::{Action, Applier, Difference, compare, ledger},
};

/// What the API server says of the manifests that the upgrade will apply.
#[derive(Default)]
pub struct Forecast {
    pub differences: Vec<Difference>,
    pub refusals: Vec<Problem>,
    /// The objects that are not available now, and that the update leaves as they are. The upgrade does not wait for them.
    excused: Vec<ObjectName>,
}

fn running(node: &Node) -> Option<&Release> {
    Some(&node.slots.as_ref().ok()?.running)
}

/// Asks the API server about the manifests of each update that is for a control plane, and is not applied yet.
pub fn forecast(
    folder: &Folder,
    appliers: &[Applier],
    updates: &[Update],
    survey: &Survey,
    plan: &mut UpgradePlan,
) -> Result<Forecast> {
    let mut forecast = Forecast::default();
    let control_planes =
        Vec::from_iter(survey.nodes.iter().filter(|it| it.has(Role::ControlPlane)).filter_map(running));
    for update in updates.iter().filter(|_| survey.image_uses.is_ok()) {
        let release = &update.manifest.release;
        let source = Source::Recipe(release.name.clone());
        if release.is_of_first_release()
            || control_planes.iter().all(|own| own.name != release.name)
            || Api::with_retries(folder, ledger)?.pass(&source, release.id).is_some()
        {
            continue;
        }
        let mut objects = update.objects()?;
        for applier in appliers.iter().filter(|applier| applier.recipe() == release.name.as_str()) {
            let replacements = applier.agent.ask::<routes::ListManifests>()?.of_cluster_file;
            let replacements = Vec::from_iter(replacements.iter().map(ObjectName::of));
            objects.retain(|object| !is_replaced(object, &replacements));
        }
        // An API server of another minor version has other fields and rules.
        let is_final = control_planes.iter().all(|own| Minor::of(own.kubernetes) == Minor::of(release.kubernetes));
        let ask = || Api::with_retries(folder, |api| compare(api, &source, &objects));
        let comparison = step(&format!("asking the API about the manifests of {}", release.label()), ask)?;
        forecast.excused.extend(comparison.unavailable);
        for difference in comparison.differences {
            match difference.action {
                Action::Refused { .. } if is_final => {
                    let remedy = "Correct the manifest, or give --allow-refused-objects";
                    forecast.refusals.push(Problem::new(Code::ManifestRefused, difference.to_string(), remedy));
                }
                Action::Refused { .. } | Action::Unchecked { .. } => plan.warnings.push(difference.to_string()),
                _ => forecast.differences.push(difference),
            }
        }
    }
    Ok(forecast)
}

pub struct Finish<'a> {
    pub folder: &'a Folder,
    pub client: &'a Client,
    pub cluster: &'a ClusterFile,
    /// For each wait.
    pub limit: Duration,
    /// Whether unreachable nodes do not hold the manifests back.
    pub allow_skipped: bool,
}

impl Finish<'_> {
    /// Has the manifests of each update applied if all nodes of its recipe run it. Once their workloads are
    /// available, the nodes delete the container images that they have kept.
    pub fn run(&self, updates: &[Update], forecast: &Forecast) -> Result<()> {
        let labels = Vec::from_iter(
            updates.iter().map(|it| &it.manifest.release).filter(|it| !it.is_of_first_release()).map(Release::label),
        );
        let (nodes, appliers) = wait::until("a control plane", self.limit, || {
            let nodes = client::Survey::take(self.client, self.cluster).nodes;
            let appliers = Applier::all(self.client, &nodes);
            let mut control_planes = nodes.iter().filter(|node| node.roles.has(Role::ControlPlane));
            let is_due = |image: &String| labels.contains(image) && appliers.iter().all(|it| it.image != *image);
            let unready = control_planes.find(|node| node.status.as_ref().is_some_and(|status| is_due(&status.image)));
            unready.map_or(Ok(()), |node| Err(anyhow!("{}: {}", node.name, node.trouble())))?;
            Ok((nodes, appliers))
        })?;
        let kubelets = Vec::from_iter(nodes.iter().filter(|node| node.roles.runs_kubelet() && node.reachable));
        for applier in appliers.iter().filter(|applier| labels.contains(&applier.image)) {
            // The control planes know from its Node which image an unreachable worker runs.
            let waits_for_skipped = || {
                let is_any_skipped = nodes.iter().any(|node| node.roles.runs_kubelet() && !node.reachable);
                anyhow::Ok(is_any_skipped && !self.allow_skipped && !applier.status()?.nodes_behind.is_empty())
            };
            if !applier.has_no_node_behind(&nodes) || waits_for_skipped()? {
                note!("the manifests of {} are applied once every node runs it", applier.image);
                return Ok(());
            }
            (applier.apply(ApplyNow::IfNotBegun, self.limit))
                .and_then(|()| applier.wait_until_available(self.limit, &forecast.excused))
                .context("the nodes run the update, and keep the old container images. Mend the cause and run this again, or go back")?;
        }
        if let Err(error) = self.release_images(&kubelets) {
            warning!("old container images stay on the nodes until this is run again: {error:#}");
        }
        Ok(())
    }

    fn release_images(&self, nodes: &[&client::NodeReport]) -> Result<()> {
        let agent = |node: &client::NodeReport| self.client.node(&node.peer());
        let keeps_images =
            |node: &&client::NodeReport| Ok(!agent(node).ask::<routes::GetUpdate>()?.kept_images.is_empty());
        let keepers = nodes.iter().zip(parallel::map(nodes, keeps_images)?).filter(|(_, keeps)| *keeps);
        let keepers = Vec::from_iter(keepers.map(|(node, _)| *node));
        if !keepers.is_empty() {
            let needed = survey::image_uses(self.folder)?.into_iter().map(|used| used.image).collect();
            parallel::map(&keepers, |node| agent(node).call::<routes::ReleaseImages>(&needed))?;
        }
        Ok(())
    }
}
