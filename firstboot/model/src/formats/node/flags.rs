//! Command-line flags, by their names without the dashes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

/// Command-line flags, by name without the leading dashes. A list repeats the flag once for each item.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Flags(#[schemars(with = "BTreeMap<String, Value>")] pub BTreeMap<String, FlagValues>);

/// etcd's flags, by name without the leading dashes. A list is joined with commas, as etcd expects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct EtcdFlags(#[schemars(with = "BTreeMap<String, Value>")] pub BTreeMap<String, String>);

/// The values of a flag, one for each time that it is passed.
#[derive(Clone, Debug, PartialEq)]
pub struct FlagValues {
    first: String,
    repeats: Vec<String>,
}

impl FlagValues {
    pub fn first(&self) -> &str {
        &self.first
    }

    pub fn repeats(&self) -> &[String] {
        &self.repeats
    }

    pub fn last(&self) -> &str {
        self.repeats.last().unwrap_or(&self.first)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        [&self.first].into_iter().chain(&self.repeats).map(String::as_str)
    }

    fn read(name: &str, value: &Value) -> Result<Self, String> {
        let text = |item: &Value| match item {
            Value::String(text) => Ok(text.clone()),
            Value::Bool(_) | Value::Number(_) => Ok(item.to_string()),
            _ => Err(format!("the flag `{name}` takes a value or a list of values; write a map as \"A=1,B=2\"")),
        };
        let mut texts = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(text);
        let first =
            texts.next().ok_or_else(|| format!("the flag `{name}` has an empty list; remove it, or give \"\""))?;
        Ok(Self { first: first?, repeats: texts.collect::<Result<_, _>>()? })
    }
}

impl From<String> for FlagValues {
    fn from(first: String) -> Self {
        Self { first, repeats: Vec::new() }
    }
}

/// Writes a single value as a string rather than a list, so that every release can read it.
impl Serialize for FlagValues {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.repeats.is_empty() { self.first.serialize(serializer) } else { serializer.collect_seq(self.iter()) }
    }
}

/// Compares flag names as Kubernetes does, treating `_` and `-` as the same.
fn is_same_flag(one: &str, other: &str) -> bool {
    one.replace('_', "-") == other.replace('_', "-")
}

impl Flags {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a value is a false boolean, as Go parses it.
    pub fn is_off(value: &str) -> bool {
        ["0", "f", "false"].iter().any(|word| value.eq_ignore_ascii_case(word))
    }

    /// Whether a value passes unchanged through a systemd environment file, and the splitting of its variable.
    pub fn is_one_word(value: &str) -> bool {
        !value.contains(|it: char| it.is_whitespace() || it.is_control() || "\"'`\\$".contains(it))
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(flag, _)| is_same_flag(flag, name)).flat_map(|(_, values)| values.iter())
    }

    /// Returns the value of a single-valued flag. If the flag is repeated, the last value wins.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values(name).last()
    }

    /// Returns the items of a flag that takes a list, which Kubernetes reads as CSV.
    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        let items = self.values(name).flat_map(|value| value.split(','));
        items.map(|item| item.trim_matches([' ', '"'])).filter(|item| !item.is_empty())
    }

    pub(super) fn overlay(&mut self, overrides: &Self) {
        self.0.retain(|name, _| overrides.get(name).is_none());
        self.0.extend(overrides.0.clone());
    }
}

impl<'de> Deserialize<'de> for Flags {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let flag = |(name, value): (String, Value)| {
            let bare = name.trim_start_matches('-');
            if bare.is_empty() || !bare.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
                return Err(format!("{name:?} is not a valid flag name; write `NAME = \"VALUE\"`"));
            }
            Ok((bare.to_owned(), FlagValues::read(bare, &value)?))
        };
        let flags = BTreeMap::deserialize(deserializer)?.into_iter().map(flag);
        flags.collect::<Result<_, _>>().map(Self).map_err(D::Error::custom)
    }
}

impl<'de> Deserialize<'de> for EtcdFlags {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let joined = |(name, values): (String, FlagValues)| (name, Vec::from_iter(values.iter()).join(","));
        Ok(Self(Flags::deserialize(deserializer)?.0.into_iter().map(joined).collect()))
    }
}

#[cfg(test)]
mod tests {

    use serde_json::json;

    use crate::formats::node::components::Components;

    #[test]
    fn a_list_repeats_a_flag_and_a_narrower_one_replaces_it() {
        let read = serde_json::from_value::<Components>;
        let wide =
            json!({ "api-server": { "a": ["z", 1], "b": [true], "c_d": [1, 2] }, "etcd": { "urls": ["x", "y"] } });
        let both = read(wide).unwrap().overlaid(&read(json!({ "api-server": { "c-d": 3 } })).unwrap());
        assert_eq!(json!(both.api_server), json!({ "a": ["z", "1"], "b": "true", "c-d": "3" }));
        assert_eq!(json!(both.etcd), json!({ "urls": "x,y" }));
        for wrong in [json!([]), json!([["a"]]), json!({ "a": 1 })] {
            assert!(read(json!({ "scheduler": { "v": wrong } })).unwrap_err().to_string().contains("the flag `v`"));
        }
    }
}
