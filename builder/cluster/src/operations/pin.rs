//! Compares the nodes' own keys with the pinned ones, and `kimg cluster pin`.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result, ensure};
use kimg_base::{terminal, warning};
use kimg_model::values::{digest::Digest, name::Name};
use serde::Serialize;

use crate::{
    client::{Client, NodeReport, Survey},
    folder::Folder,
};

/// Pins the nodes that are seen for the first time, and fails if another shows a different key.
pub fn check<'a>(folder: &Folder, nodes: impl IntoIterator<Item = &'a NodeReport>) -> Result<()> {
    let mut changed = Vec::new();
    for node in nodes {
        let Ok((status, _)) = node.answer() else { continue };
        if folder.pin_on_first_sight(&node.name, status.node_key)? != status.node_key {
            changed.push(node.name.as_str());
        }
    }
    ensure!(
        changed.is_empty(),
        "the machines that answer as {} do not have the pinned keys, and get no new key of the cluster. If you have \
         replaced their disks, run `kimg cluster pin {}`",
        changed.join(", "),
        changed.join(" ")
    );
    Ok(())
}

/// Like [`check`], and names the nodes that have to be trusted at first sight.
pub fn check_before_sending_keys<'a>(folder: &Folder, nodes: impl IntoIterator<Item = &'a NodeReport>) -> Result<()> {
    let nodes = Vec::from_iter(nodes);
    for node in &nodes {
        let shown = node.answer().ok().and_then(|(status, _)| status.node_key);
        if let (Some(key), None) = (shown, folder.pin_on_first_sight(&node.name, None)?) {
            warning!("{} had no pin, and is trusted with the node key {key}", node.name);
        }
    }
    check(folder, nodes)
}

/// A node of kimg 0.1 has no key.
#[derive(Serialize)]
pub struct Pins {
    pins: BTreeMap<Name, Option<Digest>>,
}

impl fmt::Display for Pins {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let row = |(name, key): (&Name, &Option<Digest>)| {
            vec![name.to_string(), key.map_or("none".into(), |key| key.to_string())]
        };
        f.write_str(&terminal::table(&["NAME", "NODE KEY"], self.pins.iter().map(row)))
    }
}

/// Pins the keys that these nodes show now.
pub fn run(folder: &Folder, names: &[Name]) -> Result<Pins> {
    let (_locked, keys, state) = folder.lock()?;
    let nodes = Survey::take(&Client::new(&keys, &state)?.with_longer_timeout(), &state.cluster).nodes;
    let shown = |name: &Name| {
        let node = nodes.iter().find(|node| node.name == *name);
        let node =
            node.with_context(|| format!("the cluster has no node {name}; `kimg cluster status` lists the nodes"))?;
        let (status, _) = node.answer().map_err(anyhow::Error::msg).with_context(|| format!("cannot reach {name}"))?;
        Ok((name.clone(), status.node_key))
    };
    let pins: BTreeMap<_, _> = names.iter().map(shown).collect::<Result<_>>()?;
    for (name, key) in &pins {
        folder.forget_pin(name)?;
        folder.pin_on_first_sight(name, *key)?;
    }
    Ok(Pins { pins })
}
