//! Reads, applies and deletes objects of any kind.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::Duration,
};

use anyhow::Result;
use kimg_model::{
    decisions::manifests::{self, Source},
    formats::manifest::{Inventory, ObjectName, Secret},
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::kubernetes::api::Api;

/// How often, and at which interval, the API is asked for a kind whose CRD has just been applied.
const ESTABLISHING: (usize, Duration) = (100, Duration::from_millis(100));

/// The outcome of a call that the API server has answered. The error says why it refused.
pub type Answer<T> = Result<T, String>;

pub struct Client<'a> {
    pub api: &'a Api,
    /// The resources of each API group and version that has been asked for.
    discovered: BTreeMap<String, Value>,
    /// The kinds whose CRDs this client has applied, and not yet waited for.
    new_kinds: BTreeSet<String>,
    /// Each refusal of an apply or a deletion.
    pub complaints: Vec<String>,
    /// Whether the API server could not judge an object, as when a webhook is down.
    pub is_undecided: bool,
}

impl<'a> Client<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self {
            api,
            discovered: BTreeMap::new(),
            new_kinds: BTreeSet::new(),
            complaints: Vec::new(),
            is_undecided: false,
        }
    }

    /// Returns the object's path, or `None` if the cluster has no such kind.
    fn path(&mut self, name: &ObjectName) -> Result<Answer<Option<String>>> {
        let (group, is_new) = (name.discovery_path(), self.new_kinds.remove(&name.kind));
        for _ in 0..ESTABLISHING.0 {
            if is_new || !self.discovered.contains_key(&group) {
                match self.read(name, &group)? {
                    Ok(resources) => self.discovered.insert(group.clone(), resources.unwrap_or_default()),
                    Err(refusal) => return Ok(Err(refusal)),
                };
            }
            match name.path(&self.discovered[&group]) {
                None if is_new => thread::sleep(ESTABLISHING.1),
                path => return Ok(Ok(path)),
            }
        }
        Ok(Ok(None))
    }

    fn read(&self, name: &ObjectName, path: &str) -> Result<Answer<Option<Value>>> {
        Ok(match self.api.call(Method::GET, path, None)? {
            Err(status) if status["code"] == 404 => Ok(None),
            answer => answer.map(Some).map_err(|status| manifests::refusal(name, &status)),
        })
    }

    pub fn get(&mut self, name: &ObjectName) -> Result<Answer<Option<Value>>> {
        match self.path(name)? {
            Ok(Some(path)) => Ok(self.read(name, &path)?.map(|live| live.filter(|live| name.is_of(live)))),
            other => Ok(other.map(|_| None)),
        }
    }

    /// Applies each object that is in `only`, or all if that is `None`. Adds those that are refused to `refused`.
    pub fn apply_all(
        &mut self,
        objects: &mut dyn Iterator<Item = &Value>,
        only: Option<&Inventory>,
        source: &Source,
        refused: &mut Inventory,
    ) -> Result<()> {
        for object in objects {
            let name = ObjectName::of(object);
            if only.is_none_or(|only| only.contains(&name))
                && let Err(why) = self.apply(&name, object, source)?
            {
                self.complaints.push(format!("{name}: {why}"));
                refused.insert(&name);
            }
        }
        Ok(())
    }

    fn apply(&mut self, name: &ObjectName, object: &Value, source: &Source) -> Result<Answer<()>> {
        let path = match self.path(name)? {
            Ok(Some(path)) => path,
            unknown => return Ok(unknown.and(Err(manifests::unknown_kind(name)))),
        };
        let needs_live = ["Secret", "Job"].contains(&&*name.kind);
        let live = match needs_live.then(|| self.read(name, &path)).transpose()?.transpose() {
            Ok(live) => live.flatten().unwrap_or_default(),
            Err(refusal) => return Ok(Err(refusal)),
        };
        if Secret::of(object).is_some_and(|secret| source.spares(&secret, &live)) {
            return Ok(Ok(()));
        }
        let apply = || self.api.call(Method::PATCH, &format!("{path}?{}", source.apply_query()), Some(object));
        let mut answer = apply()?;
        if answer.as_ref().is_err_and(|status| manifests::is_outdated_job(name, status)) {
            answer = match self.delete_exactly(&path, &live)? {
                Some(refusal) => Err(refusal),
                None => apply()?,
            };
        }
        self.is_undecided |= answer.as_ref().is_err_and(manifests::is_undecided);
        if answer.is_ok() && name.is_definition() {
            self.new_kinds.extend(object["spec"]["names"]["kind"].as_str().map(str::to_owned));
        }
        Ok(answer.map(drop).map_err(|status| manifests::refusal(name, &status)))
    }

    /// Deletes the object if it exists and `may_go` agrees. Returns false if that was refused.
    pub fn delete(&mut self, name: &ObjectName, may_go: &dyn Fn(&Value) -> bool) -> Result<bool> {
        let refusal = match (self.get(name)?, self.path(name)?) {
            (Ok(Some(live)), Ok(Some(path))) if may_go(&live) => {
                self.delete_exactly(&path, &live)?.map(|status| manifests::refusal(name, &status))
            }
            (found, _) => found.err(),
        };
        self.complaints.extend(refusal.iter().map(|why| format!("{name} cannot be deleted: {why}")));
        Ok(refusal.is_none())
    }

    /// Deletes the `live` object with what it owns, and spares one that another node has put in its place. Returns the
    /// `Status` of a refusal.
    fn delete_exactly(&self, path: &str, live: &Value) -> Result<Option<Value>> {
        let uid = live["metadata"]["uid"].as_str().unwrap_or_default();
        let options = json!({ "propagationPolicy": "Background", "preconditions": { "uid": uid } });
        let refusal = self.api.call(Method::DELETE, path, Some(&options))?.err();
        Ok(refusal.filter(|status| status["code"] != 404 && status["code"] != 409))
    }
}
