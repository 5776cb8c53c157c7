//! Asks the API server what applying a set of manifests would do. Nothing is changed.

use std::{collections::BTreeMap, fmt};

use anyhow::Result;
use kimg_base::{parallel, terminal::printable};
use kimg_model::{
    decisions::{
        manifests::{self, LEDGER, Ledger, Source},
        workload::availability::unavailability,
    },
    formats::manifest::{Inventory, ObjectName, Secret},
};
use serde::Serialize;
use serde_json::Value;

use crate::kubernetes::api::Api;

#[derive(Debug, Serialize)]
pub struct Difference {
    pub object: ObjectName,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "action")]
pub enum Action {
    Create,
    Change {
        fields: Vec<String>,
    },
    /// A Job whose pod template has changed is deleted and created again.
    Replace,
    Prune,
    Refused {
        cause: String,
    },
    /// The API server could not judge the object, as when a webhook is down.
    Unchecked {
        cause: String,
    },
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let object = printable(&self.object.to_string());
        match &self.action {
            Action::Create => write!(f, "create {object}"),
            Action::Change { .. } => write!(f, "change {object}"),
            Action::Replace => write!(f, "replace {object}"),
            Action::Prune => write!(f, "prune {object}"),
            Action::Refused { cause } => write!(f, "the API refuses {object}: {}", printable(cause)),
            Action::Unchecked { cause } => write!(f, "the API cannot check {object}: {}", printable(cause)),
        }
    }
}

pub fn ledger(api: &Api) -> Result<Ledger> {
    let stored = api.config_map(LEDGER)?;
    Ok(Ledger::read(&serde_json::from_value(stored["data"].clone()).unwrap_or_default()))
}

pub struct Comparison {
    pub differences: Vec<Difference>,
    /// The objects that a pass would leave as they are, and that are not available.
    pub unavailable: Vec<ObjectName>,
}

struct Cluster<'a> {
    api: &'a Api,
    source: &'a Source,
    /// The resources of each API group and version, or why they cannot be listed.
    resources: BTreeMap<String, Result<Value, String>>,
}

/// Returns what a pass of `source` with these objects would change.
pub fn compare(api: &Api, source: &Source, objects: &[Value]) -> Result<Comparison> {
    let (ledger, wanted) = (ledger(api)?, Inventory::of(objects));
    let dropped = ledger.dropped(source, &wanted);
    let mut cluster = Cluster { api, source, resources: BTreeMap::new() };
    for group in wanted.names().chain(dropped.clone()).map(|name| name.discovery_path()) {
        cluster.resources.entry(group).or_insert_with_key(|group| {
            api.get(group).map(Option::unwrap_or_default).map_err(|error| format!("{error:#}"))
        });
    }
    let found = parallel::map(objects, |object| cluster.look_at(object))?;
    let changed = objects.iter().zip(&found).filter(|(_, (action, _))| action.is_some()).map(|(object, _)| object);
    let changed_definitions = Vec::from_iter(changed.filter(|object| ObjectName::of(object).is_definition()));

    let (mut differences, mut unavailable) = (Vec::new(), Vec::new());
    for (object, (action, live)) in objects.iter().map(ObjectName::of).zip(found) {
        // A dry run does not see the Namespace or CRD that the pass applies first.
        let needs_definition = || changed_definitions.iter().any(|definition| manifests::defines(definition, &object));
        match action {
            Some(Action::Refused { .. }) if needs_definition() => {
                let action = if live.is_some() { Action::Change { fields: Vec::new() } } else { Action::Create };
                differences.push(Difference { object, action });
            }
            Some(action) => differences.push(Difference { object, action }),
            None => unavailable.extend(live.as_ref().and_then(unavailability).map(|_| object)),
        }
    }
    for object in dropped {
        if cluster.live(&object).is_ok_and(|live| live.is_some_and(|it| ledger.may_prune(&it, source, &wanted))) {
            differences.push(Difference { object, action: Action::Prune });
        }
    }
    Ok(Comparison { differences, unavailable })
}

impl Cluster<'_> {
    fn path(&self, name: &ObjectName) -> Result<Option<String>, String> {
        self.resources[&name.discovery_path()].as_ref().map(|resources| name.path(resources)).map_err(String::clone)
    }

    fn live(&self, name: &ObjectName) -> Result<Option<Value>, String> {
        let Some(path) = self.path(name)? else { return Ok(None) };
        self.api.get(&path).map_err(|error| format!("{error:#}"))
    }

    /// Returns what a pass would do to the object, and the object as it is now.
    fn look_at(&self, object: &Value) -> Result<(Option<Action>, Option<Value>)> {
        let name = ObjectName::of(object);
        Ok(match self.path(&name).and_then(|path| Ok((path, self.live(&name)?))) {
            Ok((Some(path), live)) => (self.action(object, &path, live.as_ref())?, live),
            Ok((None, _)) => (Some(Action::Refused { cause: manifests::unknown_kind(&name) }), None),
            Err(cause) => (Some(Action::Unchecked { cause }), None),
        })
    }

    fn action(&self, object: &Value, path: &str, live: Option<&Value>) -> Result<Option<Action>> {
        let (name, source) = (ObjectName::of(object), self.source);
        if Secret::of(object).zip(live).is_some_and(|(secret, live)| source.spares(&secret, live)) {
            return Ok(None);
        }
        Ok(match (self.api.try_apply(path, &source.apply_query(), object)?, live) {
            (Ok(_), None) => Some(Action::Create),
            (Ok(applied), Some(live)) => Some(manifests::changed_fields(live, &applied))
                .filter(|it| !it.is_empty())
                .map(|fields| Action::Change { fields }),
            (Err(status), _) if manifests::is_outdated_job(&name, &status) => Some(Action::Replace),
            (Err(status), _) if manifests::is_undecided(&status) => {
                Some(Action::Unchecked { cause: manifests::refusal(&name, &status) })
            }
            (Err(status), _) => Some(Action::Refused { cause: manifests::refusal(&name, &status) }),
        })
    }
}
