//! `kimg cluster status`: asks all nodes at once, and adds what the API knows if it answers.

mod summary;
mod table;
mod workloads;

use std::{collections::BTreeSet, fmt, io};

use anyhow::Result;
use kimg_base::parallel;
use kimg_model::{
    api::routes,
    formats::{cluster_file::ClusterFile, node::KubeProxy, pki::renewal::Expiry},
    values::{
        name::Name,
        problem::{Code, Problem},
    },
};
use serde::{Serialize, Serializer};
use serde_json::json;
use time::{Duration, OffsetDateTime};

use self::{summary::Summary, workloads::ApiView};
use super::{manifests::Applier, pin, rotate};
use crate::{
    client::{Client, NodeReport, Survey},
    folder::Folder,
    kubeconfig,
};

/// How long before its expiry the folder's kubeconfig or credential is warned of.
const NOTICE: Duration = Duration::days(30);

pub struct ClusterStatus {
    cluster: Name,
    nodes: Vec<NodeReport>,
    summary: Summary,
    kubeconfig_expiry: Option<Expiry>,
    /// Warnings about the cluster folder, which are not part of the JSON.
    pub folder_warnings: Vec<String>,
}

pub fn take(folder: &Folder) -> Result<ClusterStatus> {
    let (client, state) = Client::open(folder)?;
    let (nodes, problems) = match folder.is_delegated() {
        true => look_as_delegate(&client, &state.cluster),
        false => look_as_owner(folder, &client, &state.cluster)?,
    };
    let summary = Summary::of(&nodes, problems);
    // A delegate's kubeconfig is made again for each use.
    let kubeconfig = fs_err::read_to_string(folder.kubeconfig()).ok().filter(|_| !folder.is_delegated());
    let kubeconfig_expiry = kubeconfig.and_then(|text| kubeconfig::expiry(&text));
    let folder_warnings = folder_warnings(folder, kubeconfig_expiry.as_ref(), &nodes)?;
    Ok(ClusterStatus { cluster: state.cluster.name, nodes, summary, kubeconfig_expiry, folder_warnings })
}

/// Returns the nodes, and the problems of the whole cluster.
fn look_as_owner(folder: &Folder, client: &Client, cluster: &ClusterFile) -> Result<(Vec<NodeReport>, Vec<Problem>)> {
    let (survey, view) = parallel::both(|| Ok(Survey::take(client, cluster)), || Ok(ApiView::read(folder)))?;
    folder.note_running(&survey.ready_names());
    if survey.has_node_list {
        // A pool's workers come and go.
        let listed = BTreeSet::from_iter(survey.nodes.iter().map(|node| &node.name));
        folder.forget_pins_except(|name| listed.contains(name)).ok();
    }
    let mut nodes = survey.nodes;
    workloads::excuse_spare_dns_pods(view.as_ref().is_ok_and(ApiView::has_ready_dns_pod), &mut nodes);
    let judge = |view: ApiView| view.problems(&nodes, cluster.addons().kube_proxy != KubeProxy::LeftOut);
    let (of_workloads, of_manifests) = parallel::both(
        || Ok(workloads::confirmed(view.map(judge), || ApiView::read(folder).map(judge), &nodes)),
        || Ok(manifest_problems(client, &nodes)),
    )?;
    Ok((nodes, [of_workloads, of_manifests].concat()))
}

fn look_as_delegate(client: &Client, cluster: &ClusterFile) -> (Vec<NodeReport>, Vec<Problem>) {
    let mut nodes = Survey::take(client, cluster).nodes;
    let first = workloads::ask_control_plane(client, &nodes);
    workloads::excuse_spare_dns_pods(first.as_ref().is_ok_and(|health| health.has_ready_dns_pod), &mut nodes);
    let again = || Ok(workloads::ask_control_plane(client, &nodes)?.problems);
    let problems =
        [workloads::confirmed(first.map(|it| it.problems), again, &nodes), manifest_problems(client, &nodes)];
    (nodes, problems.concat())
}

fn folder_warnings(folder: &Folder, kubeconfig: Option<&Expiry>, nodes: &[NodeReport]) -> Result<Vec<String>> {
    let is_near = |at: OffsetDateTime| at - OffsetDateTime::now_utc() < NOTICE;
    if let Some(credential) = folder.credential()? {
        let end = Some(credential.grant()?.join_until).filter(|end| is_near(*end));
        return Ok(Vec::from_iter(end.map(|end| format!("your credential expires on {}", end.date()))));
    }
    let (mut warnings, (keys, _)) = (Vec::new(), folder.cluster()?);
    if let Some(expiry) = kubeconfig.filter(|expiry| is_near(expiry.at)) {
        warnings.push(format!("{expiry}; run `kimg cluster kubeconfig --out {}`", folder.kubeconfig().display()));
    }
    if keys.retired_operator_ca.is_some() {
        warnings.push("the operator CA is only partly replaced; run `kimg cluster rotate` again".to_owned());
    }
    if let Some(rotation) = &keys.rotation {
        warnings.push(format!(
            "the old keys are still trusted; to finish, run `{}`",
            rotate::command_line(&rotation.names)
        ));
    }
    // A folder that is read-only can pin nothing, which is not worth a warning.
    let of_pins = pin::check(folder, nodes).err().filter(|error| !error.is::<io::Error>());
    warnings.extend(of_pins.map(|error| error.to_string()));
    Ok(warnings)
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
    pub fn nodes(&self) -> &[NodeReport] {
        &self.nodes
    }

    /// Fails if a node is not ready, or if there is an error.
    pub fn verdict(&self) -> Result<()> {
        self.summary.verdict(&self.nodes)
    }

    /// Formats the table for `--watch`, which has the versions and how full each machine is.
    pub fn live_table(&self) -> String {
        table::table(&self.nodes, &self.summary, table::LIVE)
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
        f.write_str(&table::table(&self.nodes, &self.summary, table::USUAL))
    }
}
