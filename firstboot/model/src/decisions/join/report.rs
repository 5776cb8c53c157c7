//! What a node says about itself on its Node. Nobody signs it: `docs/security.md` says what a false one can do.

use serde::{Deserialize, Serialize};

use crate::values::{digest::Digest, name::Name, wireguard::Encryption};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SelfReport {
    /// The boot in which the report was made. An older release leaves a newer one's report in place.
    pub boot_id: String,
    pub recipe: Name,
    pub image: Digest,
    /// The generation of the settings that the node runs with.
    pub generation: u64,
    /// Whether neither the image nor the settings are on trial.
    pub is_settled: bool,
    /// The MTU of the node's network card.
    pub mtu: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encryption: Option<Encryption>,
}

impl SelfReport {
    pub const ANNOTATION: &str = "kimg.local/report";

    /// Reads the annotation of a Node whose kubelet reports `boot_id`.
    pub fn read(text: &str, boot_id: &str) -> Option<Self> {
        let report: Self = serde_json::from_slice(text.as_bytes()).ok()?;
        Some(Self { is_settled: report.is_settled && report.boot_id == boot_id, ..report })
    }

    #[cfg(test)]
    pub fn example() -> Self {
        let (boot_id, recipe, image) = ("boot".to_owned(), Name::cluster_local(), Digest::of(""));
        Self { boot_id, recipe, image, generation: 1, is_settled: true, mtu: 1500, encryption: None }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::values::wireguard::PublicKey;

    #[test]
    fn a_report_of_another_boot_is_not_settled_and_a_key_is_only_a_key() {
        let mut report = json!(SelfReport::example());
        let is_settled = |boot_id| SelfReport::read(&report.to_string(), boot_id).unwrap().is_settled;
        assert_eq!(["boot", "later"].map(is_settled), [true, false]);
        report["encryption"] =
            json!({ "key": format!("{}\nEndpoint = elsewhere", PublicKey([1; 32])), "is-switching": false });
        assert_eq!(SelfReport::read(&report.to_string(), "boot"), None);
    }
}
