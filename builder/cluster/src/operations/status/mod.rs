//! `kimg cluster status`: asks all nodes at once, and adds what the API knows if it answers.

mod summary;
mod table;
mod workloads;

use std::fmt;

use anyhow::Result;
use kimg_base::parallel;
use kimg_model::{
    api::routes,
    formats::{node::KubeProxy, pki::renewal::Expiry},
    values::{
        name::Name,
        problem::{Code, Problem},
    },
};
use serde::{Serialize, Serializer};
use serde_json::json;
use time::{Duration, OffsetDateTime};

use self::summary::Summary;
use super::manifests::Applier;
use crate::{
    client::{Client, NodeReport, Survey},
    folder::Folder,
    kubeconfig,
};

/// How long before its expiry the folder's kubeconfig is warned of.
const KUBECONFIG_NOTICE: Duration = Duration::days(30);

pub struct ClusterStatus {
    cluster: Name,
    nodes: Vec<NodeReport>,
    summary: Summary,
    kubeconfig_expiry: Option<Expiry>,
    /// Warnings about the cluster folder, which are not part of the JSON.
    pub folder_warnings: Vec<String>,
}

pub fn take(folder: &Folder) -> Result<ClusterStatus> {
    let (keys, state) = folder.cluster()?;
    let client = Client::new(&keys, &state)?;
    let (mut survey, view) =
        parallel::both(|| Ok(Survey::take(&client, &state.cluster)), || Ok(workloads::view(folder)))?;
    view.iter().for_each(|view| view.excuse_spare_dns_pods(&mut survey.nodes));
    folder.note_running(&survey.ready_names());
    let wants_kube_proxy = state.cluster.addons().kube_proxy != KubeProxy::LeftOut;
    let (of_workloads, of_manifests) = parallel::both(
        || Ok(workloads::problems(folder, view, &survey.nodes, wants_kube_proxy)),
        || Ok(manifest_problems(&client, &survey.nodes)),
    )?;
    let summary = Summary::of(&survey.nodes, [of_workloads, of_manifests].concat());

    let kubeconfig_expiry = fs_err::read_to_string(folder.kubeconfig()).ok().and_then(|text| kubeconfig::expiry(&text));
    let mut folder_warnings = Vec::new();
    if let Some(expiry) = kubeconfig_expiry.as_ref().filter(|it| it.at - OffsetDateTime::now_utc() < KUBECONFIG_NOTICE)
    {
        folder_warnings
            .push(format!("{expiry}; run `kimg cluster kubeconfig --out {}`", folder.kubeconfig().display()));
    }
    if keys.retired_operator_ca.is_some() {
        folder_warnings.push("the operator CA is only partly replaced; run `kimg cluster rotate` again".to_owned());
    }
    Ok(ClusterStatus { cluster: state.cluster.name, nodes: survey.nodes, summary, kubeconfig_expiry, folder_warnings })
}

fn manifest_problems(client: &Client, nodes: &[NodeReport]) -> Vec<Problem> {
    let ask = |applier: &Applier| match applier.agent.ask_quickly::<routes::GetManifestStatus>() {
        Ok(status) => status.problems(),
        Err(error) => {
            let cause = format!("the manifests' objects were not checked: {}: {error:#}", applier.peer.name);
            vec![Problem::new(Code::ApiNotChecked, cause, "`kimg cluster manifests diff` waits longer").into_warning()]
        }
    };
    parallel::each(&Applier::all(client, nodes), ask).concat()
}

impl ClusterStatus {
    /// Fails if a node is not ready, or if there is an error.
    pub fn verdict(&self) -> Result<()> {
        self.summary.verdict(&self.nodes)
    }

    /// Returns the warnings of the nodes and of the cluster, which the table leaves out.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.summary.warnings.iter().map(ToString::to_string).chain(summary::notes(&self.nodes))
    }
}

impl Serialize for ClusterStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let of_nodes = self.nodes.iter().filter_map(|report| report.status.as_ref()?.nearest_expiry.as_ref());
        let report = json!({
            "cluster": self.cluster, "nodes": self.nodes, "ok": self.verdict().is_ok(),
            "nearest-expiry": of_nodes.chain(&self.kubeconfig_expiry).min_by_key(|expiry| expiry.at),
            "errors": self.summary.errors, "warnings": self.summary.warnings,
        });
        report.serialize(serializer)
    }
}

impl fmt::Display for ClusterStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&table::table(&self.nodes, &self.summary))
    }
}
