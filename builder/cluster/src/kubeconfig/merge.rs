//! Adds one identity to a kubeconfig, without overwriting an entry of another cluster or another user.

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use kimg_model::{
    formats::pki::Identity,
    values::{endpoint::Endpoint, yaml},
};
use serde_json::{Value, json};

const LISTS: [&str; 3] = ["clusters", "users", "contexts"];

/// One user of one cluster.
pub struct Access {
    pub cluster_name: String,
    /// `None` for the administrator, whose user and context have the cluster's name.
    pub identity: Option<String>,
    pub server: Option<String>,
    /// These three are PEM in base64.
    pub ca: String,
    pub certificate: String,
    pub key: String,
    /// Every CA that the cluster has had, as PEM. They identify an entry from before a rotation.
    pub all_cas: Vec<String>,
}

impl Access {
    pub fn new(cluster_name: String, server: Option<Endpoint>, ca: &str, user: &Identity) -> Self {
        let [ca, certificate, key] = [ca, &user.certificate, user.key.expose()].map(|pem| BASE64_STANDARD.encode(pem));
        Self {
            cluster_name,
            identity: None,
            server: server.map(|server| server.url()),
            ca,
            certificate,
            key,
            all_cas: Vec::new(),
        }
    }

    fn is_own_ca(&self, data: &Value) -> bool {
        let pem = data.as_str().and_then(|data| String::from_utf8(BASE64_STANDARD.decode(data).ok()?).ok());
        let has_no_other = |pem: String| self.all_cas.iter().fold(pem, |rest, own| rest.replace(own, "")).is_empty();
        *data == self.ca || pem.filter(|pem| !pem.is_empty()).is_some_and(has_no_other)
    }
}

pub struct Config(Value);

impl Default for Config {
    fn default() -> Self {
        Self(json!({ "apiVersion": "v1", "kind": "Config" }))
    }
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        let documents = yaml::tagged_nodes("", text)?;
        ensure!(documents.len() <= 1, "it contains several YAML documents");
        let Some(config) = documents.first().map(yaml::Node::to_manifest_json) else { return Ok(Self::default()) };
        // kubectl accepts a file without `kind`.
        let is_kubeconfig = match config.get("kind") {
            Some(kind) => kind == "Config",
            None => LISTS.iter().any(|list| config.get(list).is_some()),
        };
        ensure!(is_kubeconfig, "it has no `kind: Config`");
        for list in LISTS.into_iter().filter(|list| !config[list].is_null()) {
            let entries = config[list].as_array().with_context(|| format!("its `{list}` is not a list"))?;
            let is_entry = |entry: &Value| {
                let content = &entry[singular(list)];
                entry.get("name").is_some() && (content.is_object() || content.is_null())
            };
            ensure!(entries.iter().all(is_entry), "one of its `{list}` is not as kubectl writes them");
        }
        Ok(Self(config))
    }

    pub fn to_text(&self) -> Result<String> {
        Ok(yaml::to_string(&self.0)?)
    }

    pub fn users(&self) -> usize {
        self.entries("users").count()
    }

    /// Adds the access as the current context, and returns its name. Settings such as a namespace or a proxy stay.
    pub fn add(&mut self, access: &Access) -> String {
        let mut number = 1;
        let (cluster, name) = loop {
            let cluster = access.cluster_name.clone() + &if number > 1 { format!("-{number}") } else { String::new() };
            let name = access.identity.as_ref().map_or(cluster.clone(), |identity| format!("{identity}@{cluster}"));
            if self.may_use(&cluster, &name, access) {
                break (cluster, name);
            }
            number += 1;
        };
        self.set(
            "clusters",
            &cluster,
            [("server", json!(access.server)), ("certificate-authority-data", json!(access.ca))],
        );
        self.set(
            "users",
            &name,
            [("client-certificate-data", json!(access.certificate)), ("client-key-data", json!(access.key))],
        );
        self.set("contexts", &name, [("cluster", json!(cluster)), ("user", json!(name))]);
        self.0["current-context"] = json!(name);
        name
    }

    /// Whether the entries of these names are missing, or were written earlier for the same cluster and user.
    fn may_use(&self, cluster: &str, name: &str, access: &Access) -> bool {
        let is_known =
            self.get("clusters", cluster).map(|found| access.is_own_ca(&found["certificate-authority-data"]));
        let is_context_ours = self.get("contexts", name).map(|it| it["cluster"] == cluster && it["user"] == name);
        let is_used_elsewhere =
            |entry: &Value| entry["context"]["user"] == name && entry["context"]["cluster"] != cluster;
        let is_user_ours = |user: &Value| {
            is_known == Some(true)
                && user.get("client-key-data").is_some()
                && !self.entries("contexts").any(is_used_elsewhere)
        };
        is_known != Some(false) && is_context_ours != Some(false) && self.get("users", name).is_none_or(is_user_ours)
    }

    fn entries(&self, list: &str) -> impl Iterator<Item = &Value> {
        self.0[list].as_array().into_iter().flatten()
    }

    fn get(&self, list: &str, name: &str) -> Option<&Value> {
        self.entries(list).find(|entry| entry["name"] == name).map(|entry| &entry[singular(list)])
    }

    fn set(&mut self, list: &str, name: &str, values: [(&str, Value); 2]) {
        let mut entries = Vec::from_iter(self.entries(list).cloned());
        let place = entries.iter().position(|entry| entry["name"] == name).unwrap_or_else(|| {
            entries.push(json!({ "name": name }));
            entries.len() - 1
        });
        values.into_iter().for_each(|(key, value)| entries[place][singular(list)][key] = value);
        self.0[list] = entries.into();
    }
}

fn singular(list: &str) -> &str {
    list.trim_end_matches('s')
}

#[cfg(test)]
mod tests {

    use super::*;

    fn access(identity: Option<&str>, ca: &str, key: &str) -> Access {
        Access {
            cluster_name: "prod".into(),
            identity: identity.map(String::from),
            server: Some("https://10.0.0.1:6443".into()),
            ca: ca.into(),
            certificate: "certificate".into(),
            key: key.into(),
            all_cas: vec!["old".into(), "new".into()],
        }
    }

    #[test]
    fn each_cluster_and_identity_has_its_own_entries_which_a_new_issue_renews() {
        let mut config = Config::default();
        for key in ["first", "second"] {
            for (identity, ca, name) in [
                (None, "a", "prod"),
                (Some("dev"), "a", "dev@prod"),
                (None, "b", "prod-2"),
                (Some("dev"), "b", "dev@prod-2"),
            ] {
                assert_eq!(config.add(&access(identity, ca, key)), name);
                assert_eq!(config.get("users", name).unwrap()["client-key-data"], key);
            }
        }
        assert_eq!(LISTS.map(|list| config.entries(list).count()), [2, 4, 4]);
    }

    #[test]
    fn a_namesake_from_another_tool_is_never_taken() {
        for theirs in [
            "clusters: [{name: prod, cluster: {server: 'https://elsewhere'}}]",
            "users: [{name: prod, user: {client-key-data: theirs}}]",
            "contexts: [{name: prod, context: {cluster: eks, user: sso}}]",
            "clusters: [{name: prod, cluster: {certificate-authority-data: a}}]\nusers: [{name: prod, user: {token: t}}]",
        ] {
            let (before, mut after) = (Config::parse(theirs).unwrap(), Config::parse(theirs).unwrap());
            assert_eq!(after.add(&access(None, "a", "key")), "prod-2", "{theirs}");
            assert_eq!(LISTS.map(|list| before.get(list, "prod")), LISTS.map(|list| after.get(list, "prod")));
        }
    }

    #[test]
    fn other_files_are_refused() {
        for text in ["words", "- a", "kind: Pod", "a: b", "users: {}", "users: [a]", "users: [{name: prod, user: 1}]"] {
            assert!(Config::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_entry_from_before_a_rotation_is_renewed() {
        let mut config = Config::default();
        let names =
            ["old", "oldnew", "new", "newer"].map(|ca| config.add(&access(None, &BASE64_STANDARD.encode(ca), "key")));
        assert_eq!(names, ["prod", "prod", "prod", "prod"]);
        assert_eq!(config.add(&access(None, &BASE64_STANDARD.encode("new"), "key")), "prod-2");
    }
}
