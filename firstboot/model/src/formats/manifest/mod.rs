//! The user's Kubernetes manifests: their objects, and the images that these need.

mod hook;
mod mentions;
mod name;
mod release;
mod walk;

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value as Json;

pub use self::{
    hook::{Hook, Seen, Verdict},
    mentions::Mention,
    name::{Inventory, ObjectName},
    release::{RELEASES_PATH, Release, Releases, Run, Step},
};
use self::{
    name::CRD,
    walk::{is_for_windows, items, place, text},
};
use crate::values::yaml::{self, Node, Value};

/// The API server's limit on the data in a ConfigMap or Secret.
pub const MAX_DATA_SIZE: usize = 1 << 20;

/// A `List` of the namespaces and CRDs, which other objects depend on.
pub const DEFINITIONS_PATH: &str = "/usr/lib/kimg/manifests/definitions.json";
/// A `List` of all other objects.
pub const OBJECTS_PATH: &str = "/usr/lib/kimg/manifests/objects.json";

/// A Kubernetes object from a manifest, with the images that it uses.
#[derive(Clone, Debug)]
pub struct Object {
    /// `FILE:LINE`.
    pub place: String,
    pub json: Json,
    pub images: Vec<ImageUse>,
    /// All text that looks like an image name. This includes most of `images`.
    pub mentions: Vec<Mention>,
}

/// A container, or a volume that mounts an image.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageUse {
    pub place: String,
    pub container: String,
    pub image: String,
    pub pull_policy: Option<String>,
}

/// The documents of one manifest file, with aliases not yet expanded.
pub struct Documents(Vec<Node>);

impl Documents {
    pub fn read(file: &str, text: &str) -> Result<Self, String> {
        yaml::document::manifest_nodes(file, text).map(Self).map_err(|error| error.to_string())
    }

    /// Returns the number of values and the bytes of text, with aliases expanded.
    pub fn size(&self) -> (usize, usize) {
        self.0.iter().map(Node::size).fold((0, 0), |total, size| (total.0 + size.0, total.1 + size.1))
    }

    /// Drops the Helm hooks that never run. A test may lack a name, or have a random one.
    pub fn without_idle_hooks(mut self) -> Self {
        self.0.retain(|node| {
            let metadata = node.get("metadata").map(Node::to_manifest_json);
            Hook::of(&serde_json::json!({ "metadata": metadata })).is_none_or(Hook::ever_runs)
        });
        self
    }

    /// Returns the objects, with each `List` replaced by its items.
    pub fn objects(&self) -> Result<Vec<Object>, String> {
        let mut objects = Vec::new();
        self.0.iter().try_for_each(|document| add(document, &mut objects))?;
        Ok(objects)
    }
}

fn add(node: &Node, objects: &mut Vec<Object>) -> Result<(), String> {
    if text(node, "kind").is_some_and(|kind| kind.ends_with("List")) && node.get("items").is_some() {
        return items(node, "items").iter().try_for_each(|item| add(item, objects));
    }
    let name = node.get("metadata").and_then(|metadata| text(metadata, "name"));
    for (key, value) in
        [("apiVersion", text(node, "apiVersion")), ("kind", text(node, "kind")), ("metadata.name", name)]
    {
        value.ok_or_else(|| format!("{}: this is not a Kubernetes object, because it has no {key}", place(node)))?;
    }
    let mut object =
        Object { place: place(node), json: node.to_manifest_json(), images: Vec::new(), mentions: Vec::new() };
    if object.kind() != CRD {
        find_images(node, &mut object.images);
    }
    // Secrets are not searched, because a mention would print their values.
    if object.kind() != CRD && object.kind() != "Secret" {
        object.mentions = mentions::find(node);
    }
    objects.push(object);
    Ok(())
}

/// Looks for pod specifications at any depth, which covers every workload kind and most custom ones.
fn find_images(node: &Node, found: &mut Vec<ImageUse>) {
    if is_for_windows(node) {
        return;
    }
    let mut note = |owner: &Node, holder: &Node, image_key, policy_key| {
        if let (Some(image), Some(value)) = (text(holder, image_key), holder.get(image_key)) {
            let container = text(owner, "name").unwrap_or_default();
            found.push(ImageUse { place: place(value), container, image, pull_policy: text(holder, policy_key) });
        }
    };
    for container in ["initContainers", "containers", "ephemeralContainers"].iter().flat_map(|key| items(node, key)) {
        note(container, container, "image", "imagePullPolicy");
    }
    for volume in items(node, "volumes") {
        volume.get("image").into_iter().for_each(|source| note(volume, source, "reference", "pullPolicy"));
    }
    match &node.value {
        Value::List(children) => children.iter().for_each(|child| find_images(child, found)),
        Value::Map(entries) => entries.iter().for_each(|(_, child)| find_images(child, found)),
        _ => {}
    }
}

impl Object {
    pub fn kind(&self) -> &str {
        self.json["kind"].as_str().unwrap_or_default()
    }

    /// Returns the kind and name, such as `DaemonSet calico-node`.
    pub fn title(&self) -> String {
        format!("{} {}", self.kind(), self.json["metadata"]["name"].as_str().unwrap_or_default())
    }

    pub fn is_crd(&self) -> bool {
        self.kind() == CRD
    }

    /// Replaces the place of the object and of all that was found in it.
    pub fn relocate(&mut self, place: &str) {
        let found = self.images.iter_mut().map(|it| &mut it.place);
        let places = found.chain(self.mentions.iter_mut().map(|it| &mut it.place)).chain([&mut self.place]);
        places.for_each(|old| place.clone_into(old));
    }

    /// Whether this is a CRD or Namespace, which must be applied before other objects.
    pub fn is_definition(&self) -> bool {
        ObjectName::of(&self.json).is_definition()
    }

    /// Whether this is a Helm hook that does not run on install. `helm template` also prints tests and uninstall jobs.
    pub fn is_non_install_hook(&self) -> bool {
        let hooks = self.json["metadata"]["annotations"]["helm.sh/hook"].as_str();
        hooks.is_some_and(|hooks| !hooks.contains("install"))
    }

    /// Whether this is a ConfigMap or Secret with more than [`MAX_DATA_SIZE`] bytes of data.
    pub fn has_too_much_data(&self) -> bool {
        let (plain, encoded) = match self.kind() {
            "ConfigMap" => ("data", "binaryData"),
            "Secret" => ("stringData", "data"),
            _ => return false,
        };
        let values = |key: &str| self.json[key].as_object().into_iter().flatten().filter_map(|(_, it)| it.as_str());
        let decoded = |text: &str| text.bytes().filter(|byte| !b"=\r\n".contains(byte)).count() * 3 / 4;
        !self.is_custom()
            && values(plain).map(str::len).chain(values(encoded).map(decoded)).sum::<usize>() > MAX_DATA_SIZE
    }

    /// Whether this is in a built-in API group but its kind is not in CamelCase, which Kubernetes would refuse.
    pub fn has_impossible_kind(&self) -> bool {
        let kind = self.kind();
        let is_camel_case = kind.starts_with(|first: char| first.is_ascii_uppercase())
            && kind.contains(|letter: char| letter.is_ascii_lowercase())
            && kind.bytes().all(|byte| byte.is_ascii_alphanumeric());
        !self.is_custom() && !is_camel_case
    }

    pub fn is_custom(&self) -> bool {
        ObjectName::of(&self.json).is_custom()
    }

    /// Whether this looks like part of an operator, which may start pods from images that no manifest names.
    pub fn looks_like_an_operator(&self) -> bool {
        let lists = |rule: &Json, key: &str, words: &[&str]| {
            rule[key].as_array().into_iter().flatten().any(|word| words.iter().any(|known| word == known))
        };
        let starts_workloads = |rule: &Json| {
            lists(rule, "verbs", &["create", "*"])
                && lists(rule, "resources", &["daemonsets", "deployments", "statefulsets"])
        };
        let is_role =
            self.kind().ends_with("Role") && self.json["metadata"]["labels"].to_string().find("aggregate-to").is_none();
        let is_named_operator = |image: &ImageUse| {
            [&self.title(), &image.container, &image.image].iter().any(|name| name.contains("operator"))
        };
        self.images.iter().any(is_named_operator)
            || (is_role && self.json["rules"].as_array().into_iter().flatten().any(starts_workloads))
    }
}

/// Moves a Secret's `stringData` into its `data`. After an apply, a key that `stringData` has lost would stay in the cluster.
pub fn encode_string_data(object: &mut Json) {
    let is_secret = Secret::of(object).is_some() && (object["data"].is_object() || object["data"].is_null());
    let texts = object.as_object_mut().filter(|it| is_secret && it.get("stringData").is_some_and(Json::is_object));
    if let Some(Json::Object(texts)) = texts.and_then(|fields| fields.remove("stringData")) {
        for (key, text) in texts {
            object["data"][key] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
        }
    }
}

/// A Secret in the manifests. It prints as `NAMESPACE/NAME`.
pub struct Secret<'a>(&'a Json);

impl<'a> Secret<'a> {
    const VALUES: [&'static str; 2] = ["data", "stringData"];

    pub fn of(object: &'a Json) -> Option<Self> {
        (object["kind"] == "Secret" && object["apiVersion"] == "v1").then_some(Self(object))
    }

    /// Whether any value is non-empty. An empty value is a placeholder for a controller or the user to fill in.
    pub fn has_data(&self) -> bool {
        self.values().any(|(_, value)| !value.is_null() && value != "")
    }

    /// Returns a key whose value is not text. The API server would refuse it, and quote the value.
    pub fn key_without_text(&self) -> Option<&str> {
        self.values().find(|(_, value)| !value.is_string() && !value.is_null()).map(|(key, _)| key.as_str())
    }

    /// Whether applying this would replace a value in the `live` Secret that was not written by `manager`.
    pub fn would_overwrite(&self, live: &Json, manager: &str) -> bool {
        let writers = || live["metadata"]["managedFields"].as_array().into_iter().flatten();
        let has_written = |writer: &Json, key: &str| {
            Self::VALUES.iter().any(|field| writer["fieldsV1"][format!("f:{field}")].get(format!("f:{key}")).is_some())
        };
        self.values().filter(|(key, _)| live["data"].get(key).is_some()).any(|(key, _)| {
            let managers = Vec::from_iter(writers().filter(|it| has_written(it, key)).map(|it| &it["manager"]));
            managers.is_empty() || managers.iter().any(|other| *other != manager)
        })
    }

    fn values(&self) -> impl Iterator<Item = (&String, &Json)> {
        Self::VALUES.iter().filter_map(|field| self.0[field].as_object()).flatten()
    }

    fn namespace(&self) -> &str {
        self.0["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default")
    }

    fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }
}

impl fmt::Display for Secret<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name())
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    fn parse(file: &str, text: &str) -> Result<Vec<Object>, String> {
        Documents::read(file, text)?.objects()
    }

    const WORKLOADS: &str = "\
# Source: chart/templates/empty.yaml
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          initContainers:
          - {name: first, image: 'a:1'}
          containers:
          - name: second
            image: b
            imagePullPolicy: Never
          volumes:
          - {name: model, image: {reference: 'c:3'}}
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {image: not-one}}
- {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: third, image: 'd:4'}]}}
- {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {nodeSelector: {kubernetes.io/os: windows}, containers: [{image: w}]}}
";

    #[test]
    fn images_are_found_at_any_depth_with_their_lines() {
        for text in [WORKLOADS.to_owned(), format!("\u{feff}{}", WORKLOADS.replace('\n', "\r\n"))] {
            let objects = parse("m.yaml", &text).unwrap();
            assert_eq!(
                Vec::from_iter(objects.iter().map(Object::title)),
                ["CronJob nightly", "ConfigMap settings", "Pod p", "Pod p"]
            );
            let found = objects.iter().flat_map(|object| &object.images);
            let found: Vec<_> =
                found.map(|it| format!("{} {} {} {:?}", it.place, it.container, it.image, it.pull_policy)).collect();
            assert_eq!(
                found,
                [
                    "m.yaml:12 first a:1 None",
                    "m.yaml:15 second b Some(\"Never\")",
                    "m.yaml:18 model c:3 None",
                    "m.yaml:24 third d:4 None"
                ]
            );
        }
    }

    #[test]
    fn scalars_are_read_as_kubectl_reads_them() {
        let text =
            "{apiVersion: v1, kind: K, metadata: {name: a}, x: [1e+06, 0o644, 0644, 0.5, 1.2.3, '1e3', y, inf, 0oz]}";
        let expected = serde_json::json!([1_000_000, 420, 420, 0.5, "1.2.3", "1e3", true, "inf", "0oz"]);
        assert_eq!(parse("m.yaml", text).unwrap()[0].json["x"], expected);
    }

    #[test]
    fn a_secret_does_not_overwrite_a_value_that_someone_else_wrote() {
        use serde_json::json;

        let baked = json!({ "apiVersion": "v1", "kind": "Secret", "stringData": { "word": "sample" } });
        let wrote =
            |manager: &str, field: &str, key: &str| json!({ "manager": manager, "fieldsV1": { field: { key: {} } } });
        let own = || wrote("kimg", "f:stringData", "f:word");
        for (writers, overwrites) in [
            (vec![own()], false),
            (vec![own(), wrote("controller", "f:data", "f:other")], false),
            (vec![own(), wrote("kubectl-edit", "f:data", "f:word")], true),
            (vec![wrote("kubectl", "f:stringData", "f:word")], true),
            (vec![], true),
        ] {
            let live = json!({ "metadata": { "managedFields": writers }, "data": { "word": "eA==", "other": "" } });
            assert_eq!(Secret::of(&baked).unwrap().would_overwrite(&live, "kimg"), overwrites, "{live}");
        }
    }

    #[test]
    fn a_values_file_is_refused() {
        let error = parse("values.yaml", "\nreplicas: 2\n").unwrap_err();
        assert_eq!(error, "values.yaml:2: this is not a Kubernetes object, because it has no apiVersion");
    }
}
