//! Writes the objects of the manifests and charts to the files from which a control plane applies them.

use anyhow::Result;
use kimg_base::hashing;
use kimg_model::formats::manifest::{DEFINITIONS_PATH, Hook, OBJECTS_PATH, RELEASES_PATH, Release, Releases};
use serde_json::{Value, json};

use super::edit::Editor;
use crate::recipe::{Recipe, RenderedChart};

pub fn add(layer: &mut Editor, recipe: &Recipe) -> Result<()> {
    let manifests = &recipe.manifests;
    let definitions = Vec::from_iter(manifests.all_objects().filter(|it| it.is_definition()).map(|it| &it.json));
    let others = Vec::from_iter(manifests.objects.iter().filter(|it| !it.is_definition()).map(|it| &it.json));
    for (path, items) in [(DEFINITIONS_PATH, definitions), (OBJECTS_PATH, others)] {
        if !items.is_empty() {
            layer.write(path, json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string(), 0o600)?;
        }
    }
    if !manifests.charts.is_empty() {
        let releases = manifests.charts.iter().map(release).collect::<Result<_>>()?;
        layer.write(RELEASES_PATH, serde_json::to_string(&Releases { releases })?, 0o600)?;
    }
    Ok(())
}

/// Returns every object except the charts' hooks, which come and go.
pub fn lasting_objects(recipe: &Recipe) -> Vec<&Value> {
    let of_charts = recipe.manifests.charts.iter().flat_map(|chart| &chart.objects);
    let lasting = of_charts.filter(|object| object.is_definition() || Hook::of(&object.json).is_none());
    recipe.manifests.objects.iter().chain(lasting).map(|object| &object.json).collect()
}

fn release(chart: &RenderedChart) -> Result<Release> {
    let digest = hashing::key(&Vec::from_iter(chart.objects.iter().map(|object| &object.json)))?;
    let others = chart.objects.iter().filter(|object| !object.is_definition()).map(|object| object.json.clone());
    let (mut hooks, objects): (Vec<Value>, _) = others.partition(|object| Hook::of(object).is_some());
    // Helm prints hooks in the order of their kinds, which settles a tie.
    hooks.sort_by(|a, b| Hook(a).rank().cmp(&Hook(b).rank()));
    Ok(Release { name: chart.name.to_string(), namespace: chart.namespace.clone(), digest, objects, hooks })
}
