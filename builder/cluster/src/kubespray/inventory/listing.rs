//! Parses a listing: the JSON printed by `ansible-inventory --list` (with or without `--export`) or an inventory script.

use std::{collections::BTreeMap, rc::Rc};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    hosts::{ALL, Inventory},
    limits::{Budget, MAX_GROUPS},
    scope::{Scope, scope},
};
use crate::kubespray::notes::{Kind, Notes};

pub const USE_A_LISTING: &str = "import the output of `ansible-inventory --list` instead";
const META: &str = "_meta";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    hosts: Vec<String>,
    children: Vec<String>,
    vars: Map<String, Value>,
    /// Only in `_meta`.
    hostvars: BTreeMap<String, Map<String, Value>>,
}

/// Returns `None` if the text is not a listing. It may be the YAML format, which has maps where a listing has lists.
pub fn parse(file: &str, text: &str, budget: &mut Budget) -> Result<Option<Map<String, Value>>> {
    budget.charge_json(text).with_context(|| file.to_owned())?;
    let top: Map<String, Value> = match serde_json::from_str(text) {
        Ok(top) => top,
        Err(error) if text.contains("\"_meta\"") => {
            bail!("{file} is not valid JSON: {error}; run `ansible-inventory --list` again")
        }
        Err(_) => return Ok(None),
    };
    let has_lists = |group: &Value| [group, &group["hosts"], &group["children"]].into_iter().any(Value::is_array);
    Ok((top.contains_key(META) || top.values().any(has_lists)).then_some(top))
}

pub fn read(inventory: &mut Inventory, file: &str, listing: Map<String, Value>, notes: &mut Notes) -> Result<()> {
    if !["k8s_cluster", "k8s-cluster"].iter().any(|group| listing.contains_key(*group)) {
        notes.add(
            Kind::ToDo,
            "this listing has no group k8s_cluster, so Ansible has left out group_vars/k8s_cluster; kimg reads those files \
             only if the listing is saved next to group_vars, so check that it is",
        );
    }
    ensure!(listing.len() <= MAX_GROUPS, "{file} has more than {MAX_GROUPS} groups");
    let origin: Rc<str> = file.into();
    for (name, value) in listing {
        add(inventory, &origin, &name, value).with_context(|| format!("{file}, under {name:?}"))?;
    }
    Ok(())
}

fn add(inventory: &mut Inventory, origin: &Rc<str>, name: &str, value: Value) -> Result<()> {
    let entry = match value {
        Value::Array(_) => serde_json::from_value(value).map(|hosts| Entry { hosts, ..Entry::default() }),
        _ => serde_json::from_value(value),
    };
    // Drop serde's message, because it quotes the value, which may be a secret.
    let entry = entry.ok().context("this is not what `ansible-inventory --list` prints; run it again")?;
    if name == META {
        return entry
            .hostvars
            .into_iter()
            .try_for_each(|(host, own)| inventory.add_host(ALL, &host, &scope(origin, own)));
    }
    inventory.declare(name)?.inline.extend(scope(origin, entry.vars));
    entry.hosts.iter().try_for_each(|host| inventory.add_host(name, host, &Scope::new()))?;
    entry.children.iter().try_for_each(|child| inventory.add_child(name, child))
}
