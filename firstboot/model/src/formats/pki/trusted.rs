//! The CAs that are trusted for one purpose: one, or two during a rotation.

use super::signed::{Signed, Statement, is_issued_by};

/// Certificates as PEM. The one that signs comes first, because kubeadm takes the first of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Trusted(Vec<String>);

impl Trusted {
    pub fn new(signing: &str, other: Option<&String>) -> Self {
        Self([signing.to_owned()].into_iter().chain(other.cloned()).collect())
    }

    pub fn each(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn pem(&self) -> String {
        self.0.concat()
    }

    pub fn has_issued(&self, certificate: &str) -> bool {
        self.each().any(|ca| is_issued_by(certificate, ca))
    }

    pub fn open<T: Statement>(&self, signed: &Signed) -> Option<T> {
        self.each().find_map(|ca| signed.open(ca))
    }
}
