//! The cluster file's `profile` key.

use std::{fmt, str::FromStr};

/// A set of hardening settings that may harm some workloads, and so is not the default.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Profile {
    /// The scored items of the CIS Kubernetes Benchmark.
    Cis,
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_cis = text.trim().eq_ignore_ascii_case("cis");
        is_cis.then_some(Self::Cis).ok_or_else(|| format!("unknown profile {text:?}; write \"cis\", or remove the key"))
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("cis")
    }
}

crate::serde_as_text!(Profile);
