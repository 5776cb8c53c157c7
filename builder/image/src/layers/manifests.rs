//! Writes the objects of the manifests and charts to the files from which a control plane applies them.

use anyhow::Result;
use kimg_base::hashing;
use kimg_model::formats::{
    manifest::{DEFINITIONS_PATH, Hook, OBJECTS_PATH, RELEASES_PATH, Release, Releases},
    volume::verity::BLOCK,
};
use serde_json::{Value, json};

use crate::recipe::{Recipe, RenderedChart};

/// Returns the path and the text of each file.
pub fn files(recipe: &Recipe) -> Result<Vec<(&'static str, String)>> {
    let (manifests, mut files) = (&recipe.manifests, Vec::new());
    let definitions = Vec::from_iter(manifests.all_objects().filter(|it| it.is_definition()).map(|it| &it.json));
    let others = Vec::from_iter(manifests.objects.iter().filter(|it| !it.is_definition()).map(|it| &it.json));
    for (path, items) in [(DEFINITIONS_PATH, definitions), (OBJECTS_PATH, others)] {
        if !items.is_empty() {
            files.push((path, aligned(&json!({ "apiVersion": "v1", "kind": "List", "items": items }))));
        }
    }
    if !manifests.charts.is_empty() {
        let releases = manifests.charts.iter().map(release).collect::<Result<_>>()?;
        files.push((RELEASES_PATH, aligned(&json!(Releases { releases }))));
    }
    Ok(files)
}

/// Writes JSON in which each Kubernetes object starts a block, so that a change to one leaves the others' blocks alone.
fn aligned(value: &Value) -> String {
    fn write(value: &Value, out: &mut String) {
        let (brackets, members): (_, Vec<_>) = match value {
            Value::Array(items) => (['[', ']'], items.iter().map(|item| (String::new(), item)).collect()),
            Value::Object(fields) if !fields.contains_key("metadata") => {
                (['{', '}'], fields.iter().map(|(name, field)| (format!("{}:", json!(name)), field)).collect())
            }
            Value::Object(_) => {
                let padding = out.len().next_multiple_of(BLOCK as usize) - out.len();
                return out.extend([" ".repeat(padding), value.to_string()]);
            }
            _ => return out.push_str(&value.to_string()),
        };
        out.push(brackets[0]);
        for (index, (name, member)) in members.into_iter().enumerate() {
            out.extend([if index == 0 { "" } else { "," }, &name]);
            write(member, out);
        }
        out.push(brackets[1]);
    }
    let mut out = String::new();
    write(value, &mut out);
    out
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_object_leaves_the_blocks_of_later_ones_as_they_were() {
        let list =
            |name: &str| json!({ "a\"": [1, {}], "items": [{ "metadata": { "name": name } }, { "metadata": [] }] });
        let [short, long] = ["a", "a longer name"].map(|name| aligned(&list(name)));
        assert_eq!(serde_json::from_str::<Value>(&long).unwrap(), list("a longer name"));
        assert_eq!(short[8192..], long[8192..]);
    }
}
