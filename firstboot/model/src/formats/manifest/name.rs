//! The names of Kubernetes objects, and sets of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(super) const CRD: &str = "CustomResourceDefinition";
/// The characters that are escaped in one step of a URL's path. A role's name may contain nearly any.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// The identity of a Kubernetes object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ObjectName {
    pub api_version: String,
    pub kind: String,
    /// Empty if the object is cluster-scoped or its manifest names no namespace.
    pub namespace: String,
    pub name: String,
}

impl ObjectName {
    pub fn of(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self {
            api_version: text(&object["apiVersion"]),
            kind: text(&object["kind"]),
            namespace: text(&object["metadata"]["namespace"]),
            name: text(&object["metadata"]["name"]),
        }
    }

    /// Returns the smallest manifest with which `kubectl get --filename` finds the object.
    pub fn stub(&self) -> Value {
        let metadata = json!({ "name": self.name, "namespace": self.namespace });
        json!({ "apiVersion": self.api_version, "kind": self.kind, "metadata": metadata })
    }

    /// Whether this names `object`, as the API server returned it. The API server drops the namespace of a
    /// cluster-scoped object, and a missing one means `default`.
    pub fn is_of(&self, object: &Value) -> bool {
        let metadata = &object["metadata"];
        object["kind"] == *self.kind
            && metadata["name"] == *self.name
            && metadata["namespace"].as_str().is_none_or(|found| found == self.namespace_or_default())
    }

    /// Whether two manifests with these names are for one object.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.group(), &self.kind, self.namespace_or_default(), &self.name)
            == (other.group(), &other.kind, other.namespace_or_default(), &other.name)
    }

    pub fn namespace_or_default(&self) -> &str {
        if self.namespace.is_empty() { "default" } else { &self.namespace }
    }

    /// Returns the API group, which is empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether this is a custom resource. Built-in API groups have no dot, or end in `.k8s.io`.
    pub fn is_custom(&self) -> bool {
        self.group().contains('.') && !self.group().ends_with(".k8s.io")
    }

    /// Whether this is a CRD or Namespace, which must be applied before other objects.
    pub fn is_definition(&self) -> bool {
        self.kind == CRD || self.kind == "Namespace"
    }

    /// Whether the object may be gone without a fault: a Job may be deleted when it finishes.
    pub fn may_be_deleted(&self) -> bool {
        self.kind == "Job"
    }

    /// Returns the API path that lists the resources of this object's group and version.
    pub fn discovery_path(&self) -> String {
        let root = if self.group().is_empty() { "/api" } else { "/apis" };
        self.api_version.split('/').fold(root.to_owned(), |path, step| format!("{path}/{}", escaped(step)))
    }

    /// Returns the object's API path, given the answer for [`Self::discovery_path`]. It is `None` for an unknown kind.
    pub fn path(&self, discovery: &Value) -> Option<String> {
        let is_own = |it: &&Value| it["kind"] == *self.kind && it["name"].as_str().is_some_and(|it| !it.contains('/'));
        let resource = discovery["resources"].as_array()?.iter().find(is_own)?;
        let scope = match resource["namespaced"] == true {
            true => format!("/namespaces/{}", escaped(self.namespace_or_default())),
            false => String::new(),
        };
        Some(format!("{}{scope}/{}/{}", self.discovery_path(), resource["name"].as_str()?, escaped(&self.name)))
    }
}

fn escaped(step: &str) -> impl fmt::Display {
    utf8_percent_encode(step, ESCAPED)
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "the {} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

/// A set of object names that is short enough to store in the cluster. It maps `API_VERSION KIND` to `NAMESPACE/NAME`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory(BTreeMap<String, BTreeSet<String>>);

impl Inventory {
    /// The largest size of an image's inventory as JSON. The old and the new one must fit in one ConfigMap together.
    pub const LARGEST: usize = 400 << 10;

    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut inventory = Self::default();
        objects.into_iter().for_each(|object| inventory.insert(&ObjectName::of(object)));
        inventory
    }

    fn keys(name: &ObjectName) -> (String, String) {
        (format!("{} {}", name.api_version, name.kind), format!("{}/{}", name.namespace, name.name))
    }

    pub fn insert(&mut self, name: &ObjectName) {
        let (kind, name) = Self::keys(name);
        self.0.entry(kind).or_default().insert(name);
    }

    pub fn contains(&self, name: &ObjectName) -> bool {
        let (kind, name) = Self::keys(name);
        self.0.get(&kind).is_some_and(|names| names.contains(&name))
    }

    /// Whether any name is that of the `live` object, in whichever version of its API.
    pub fn covers(&self, live: &Value) -> bool {
        self.names().any(|name| name.is_of(live))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = ObjectName> {
        self.0.iter().flat_map(|(kind, names)| {
            names.iter().filter_map(|name| {
                let ((api_version, kind), (namespace, name)) = (kind.split_once(' ')?, name.split_once('/')?);
                let [api_version, kind, namespace, name] = [api_version, kind, namespace, name].map(str::to_owned);
                Some(ObjectName { api_version, kind, namespace, name })
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Value {
        json!({ "apiVersion": api_version, "kind": kind, "metadata": { "namespace": namespace, "name": name } })
    }

    #[test]
    fn a_path_follows_the_kinds_scope_and_keeps_a_name_in_one_step() {
        let discovery = json!({ "resources": [
            { "name": "roles/status", "kind": "Role", "namespaced": true },
            { "name": "roles", "kind": "Role", "namespaced": true },
            { "name": "clusterroles", "kind": "ClusterRole", "namespaced": false },
        ] });
        let path = |kind, namespace, name| ObjectName::of(&object("r.io/v1", kind, namespace, name)).path(&discovery);
        assert_eq!(path("Role", None, "a b?c").unwrap(), "/apis/r.io/v1/namespaces/default/roles/a%20b%3Fc");
        assert_eq!(path("ClusterRole", Some("shop"), "a").unwrap(), "/apis/r.io/v1/clusterroles/a");
        assert_eq!(path("Other", None, "a"), None);
        assert_eq!(ObjectName::of(&object("v1", "Pod", None, "a")).discovery_path(), "/api/v1");
    }

    #[test]
    fn an_inventory_knows_an_object_in_another_version_and_without_its_namespace() {
        let objects = [object("a.io/v1", "Thing", None, "one"), object("a.io/v1", "Global", Some("shop"), "two")];
        let inventory: Inventory = serde_json::from_value(json!(Inventory::of(&objects))).unwrap();
        assert_eq!(Vec::from_iter(inventory.names()), [&objects[1], &objects[0]].map(ObjectName::of));
        let covers = |kind, namespace, name| inventory.covers(&object("a.io/v2", kind, namespace, name));
        assert!(covers("Thing", Some("default"), "one") && covers("Global", None, "two"));
        assert!(!covers("Thing", Some("shop"), "one") && !covers("Thing", Some("default"), "two"));
    }
}
