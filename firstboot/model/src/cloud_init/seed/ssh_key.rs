//! SSH public keys.

use super::encoding::decode_base64;
use crate::values::yaml::{Field, Result};

/// One line of `authorized_keys`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshKey(String);

impl SshKey {
    /// Reads one key per line. An invalid line is only a warning, so that it cannot lock out the valid keys.
    pub(crate) fn read_lines(field: &Field) -> Result<Vec<Self>> {
        if field.text()?.contains("PRIVATE KEY-----") {
            return Err(field.error("is a private key; give the content of the `.pub` file"));
        }
        let lines = field.lines()?;
        let lines = lines.iter().flat_map(Field::text).map(str::trim).filter(|line| !line.starts_with('#'));
        let (keys, others): (Vec<_>, Vec<_>) = lines.partition(|line| is_key(line));
        if !others.is_empty() {
            field.warn("has a line that is not an SSH public key, which is ignored");
        }
        Ok(keys.into_iter().map(|line| Self(line.to_owned())).collect())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Whether a line contains a public key. Options may come before the key type, and a comment after the key.
pub(crate) fn is_key(line: &str) -> bool {
    let mut pairs = line.split_whitespace().zip(line.split_whitespace().skip(1));
    let is_type = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| word.starts_with(start));
    !line.contains(|c: char| c.is_control() && c != '\t')
        && pairs.any(|(kind, key)| is_type(kind) && decode_base64(key.as_bytes()).is_some())
}
