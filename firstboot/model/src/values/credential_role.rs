//! The roles that `kimg cluster credential` can give to a colleague or a job.

use std::{fmt, str::FromStr};

/// Each role may do all that the ones before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CredentialRole {
    Reader,
    Backup,
    Operator,
}

impl CredentialRole {
    pub const ALL: [Self; 3] = [Self::Reader, Self::Backup, Self::Operator];
}

impl FromStr for CredentialRole {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|role| role.to_string().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| format!("unknown role {text:?}; the roles are `reader`, `backup` and `operator`"))
    }
}

impl fmt::Display for CredentialRole {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Reader => "reader",
            Self::Backup => "backup",
            Self::Operator => "operator",
        })
    }
}

crate::serde_as_text!(CredentialRole);
