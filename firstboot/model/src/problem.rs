//! What is wrong with a node, in the one shape that console, journal and status reports share.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("[{code}] {cause}. {remedy}.")]
pub struct Problem {
    /// Stable, in kebab case, and listed in `docs/troubleshooting.md`. Text, because a newer node may know more codes.
    pub code: String,
    pub cause: String,
    pub remedy: String,
}

impl Problem {
    /// `cause` starts in lower case and `remedy` in upper case; neither ends in a full stop.
    pub fn new(code: &'static str, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { code: code.to_owned(), cause: cause.into(), remedy: remedy.into() }
    }
}
