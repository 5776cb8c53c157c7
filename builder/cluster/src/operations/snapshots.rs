//! The scheduled snapshots, on the etcd nodes and in S3.

use std::{fmt, io::Write, str::FromStr};

use anyhow::{Context, Result, ensure};
use kimg_base::{parallel, size::Size, warning};
use kimg_model::{
    api::routes,
    formats::snapshot::SnapshotName,
    values::{name::Name, peer::Peer, roles::Role},
};
use serde::{Serialize, Serializer};
use serde_json::json;
use time::format_description::well_known::Rfc3339;

use crate::{client::Client, folder::Folder, offsite::Store};

/// A scheduled snapshot, written `[s3/]NODE/SNAPSHOT`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored {
    snapshot: SnapshotName,
    node: Name,
    is_in_s3: bool,
}

impl FromStr for Stored {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (is_in_s3, node, snapshot) = match Vec::from_iter(text.trim().split('/'))[..] {
            [node, snapshot] => (false, node, snapshot),
            ["s3" | "S3", node, snapshot] => (true, node, snapshot),
            _ => Err("write it as `kimg cluster snapshots` prints it")?,
        };
        Ok(Self { snapshot: snapshot.parse()?, node: node.parse()?, is_in_s3 })
    }
}

impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{}{}/{}", if self.is_in_s3 { "s3/" } else { "" }, self.node, self.snapshot))
    }
}

impl Stored {
    pub(super) fn fetch(&self, folder: &Folder, into: &mut dyn Write) -> Result<()> {
        let Self { snapshot, node, is_in_s3 } = self;
        if *is_in_s3 {
            let store =
                Store::open(folder)?.context("this needs the cluster folder of a cluster with `snapshots.s3`")?;
            return store.fetch(node, *snapshot, into);
        }
        let (client, state) = Client::open(folder)?;
        let member = state.cluster.peers_with(Role::Etcd).into_iter().find(|member| member.name == *node);
        let agent = client.server(&member.with_context(|| format!("the cluster has no etcd node {node}"))?);
        agent.download::<routes::FetchSnapshot>(snapshot, into).with_context(|| {
            format!("cannot fetch it from {node}; `kimg cluster snapshots` lists those that are within reach")
        })
    }
}

/// The oldest comes first, and each has its size.
pub struct SnapshotList(pub Vec<(Stored, u64)>);

pub fn list(folder: &Folder) -> Result<SnapshotList> {
    let (client, state) = Client::open(folder)?;
    let on_node = |member @ Peer { name, .. }: &Peer| {
        let inventory = client.server(member).ask::<routes::GetEtcdInventory>();
        let snapshots = inventory.with_context(|| format!("{name} does not list its snapshots"))?.snapshots;
        let stored = |(snapshot, size)| (Stored { snapshot, node: name.clone(), is_in_s3: false }, size);
        anyhow::Ok(Vec::from_iter(snapshots.into_iter().map(stored)))
    };
    let in_s3 = |store: Store| {
        let stored = |((node, snapshot), size)| (Stored { snapshot, node, is_in_s3: true }, size);
        Ok(store.list()?.into_iter().map(stored).collect())
    };
    let mut answers = parallel::each(&state.cluster.peers_with(Role::Etcd), on_node);
    answers.extend(Store::open(folder).transpose().map(|store| store.and_then(in_s3)));
    answers.iter().filter_map(|answer| answer.as_ref().err()).for_each(|error| warning!("{error:#}"));
    ensure!(answers.iter().any(Result::is_ok), "no etcd node answers; see `kimg cluster status`");
    let mut all = Vec::from_iter(answers.into_iter().flatten().flatten());
    all.sort();
    Ok(SnapshotList(all))
}

impl Serialize for SnapshotList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let describe = |(stored, size): &(Stored, u64)| {
            let (Stored { node, snapshot, is_in_s3 }, name) = (stored, stored.to_string());
            let (taken, place) = (snapshot.taken.format(&Rfc3339).ok(), if *is_in_s3 { "s3" } else { "node" });
            json!({ "name": name, "node": node, "place": place, "taken": taken, "etcd-cluster": snapshot.cluster, "size": size })
        };
        json!({ "snapshots": Vec::from_iter(self.0.iter().map(describe)) }).serialize(serializer)
    }
}

impl fmt::Display for SnapshotList {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = self.0.iter().map(|(stored, _)| stored.to_string().len()).max().unwrap_or(0);
        self.0.iter().try_for_each(|(stored, size)| writeln!(f, "{stored:width$}  {:>10}", Size(*size)))
    }
}
