//! Checks that the objects from the baked manifests are available.

use std::path::Path;

use anyhow::{Result, ensure};
use kimg_model::{
    api::nodes::Baked,
    decisions::workload::{
        availability::{pod_selector, unavailability},
        short_list,
    },
    formats::manifest::ObjectName,
};
use serde_json::{Value, json};

use super::{causes, tester::Tester};

/// How many unavailable objects get an explanation. Each costs several calls.
const MOST_EXPLAINED: usize = 3;

/// Unless `must_all_exist`, a missing object is no failure, because a user may have deleted it.
pub fn are_available(tester: &Tester, baked: Result<Baked>, must_all_exist: bool) -> Result<String> {
    let names = baked?.objects;
    if names.is_empty() {
        return Ok("the image bakes none".to_owned());
    }
    let list = tempfile::Builder::new().suffix(".json").tempfile()?;
    let stubs = Vec::from_iter(names.iter().map(ObjectName::stub));
    serde_json::to_writer(&list, &json!({ "apiVersion": "v1", "kind": "List", "items": stubs }))?;
    tester.eventually(|| {
        let found = get(tester, list.path())?;
        let absent =
            names.iter().filter(|name| !name.may_be_deleted() && !found.iter().any(|object| name.is_of(object)));
        let absent = Vec::from_iter(absent.map(ObjectName::to_string));
        ensure!(absent.is_empty() || !must_all_exist, "the cluster lacks {}", short_list(&absent));

        let faults = Vec::from_iter(found.iter().filter_map(|object| Some((object, unavailability(object)?))));
        let described = faults.iter().enumerate().map(|(index, (object, fault))| {
            let name = ObjectName::of(object);
            let why = pod_selector(object).filter(|_| index < MOST_EXPLAINED);
            let why = why.and_then(|selector| causes::of_pods(tester, &name.namespace, &selector));
            format!("{name} {fault}{}", why.map(|why| format!(": {why}")).unwrap_or_default())
        });
        let described = Vec::from_iter(described);
        ensure!(described.is_empty(), "{}", short_list(&described));
        Ok(match absent.is_empty() {
            true => format!("{} objects are available", found.len()),
            false => {
                format!("{} objects are available; the cluster no longer has {}", found.len(), short_list(&absent))
            }
        })
    })
}

/// Returns those of the listed objects that exist.
fn get(tester: &Tester, list: &Path) -> Result<Vec<Value>> {
    let mut kubectl = tester.kubectl_command(&["get", "--ignore-not-found", "--output=json", "--filename"])?;
    let output = kubectl.arg(list).output()?;
    // kubectl fails for an object whose CustomResourceDefinition is gone, but still prints the others.
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() || said.contains("no matches for kind"), "kubectl failed: {}", said.trim());
    let documents =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().collect::<Result<Vec<Value>, _>>()?;
    let items = |document: Value| {
        document["items"].as_array().filter(|_| document["kind"] == "List").cloned().unwrap_or(vec![document])
    };
    Ok(documents.into_iter().flat_map(items).collect())
}
