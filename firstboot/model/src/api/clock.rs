//! A control plane's time. The answer is signed, because a node whose clock is wrong cannot check TLS certificates.

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::{
    formats::pki::{self, Grant, Identity, Signed, Statement, Trusted},
    values::{digest::Digest, roles::Role},
};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Reading {
    /// The random value of the request, so that an old answer cannot be replayed.
    pub nonce: Digest,
    #[serde(with = "time::serde::rfc3339")]
    pub time: OffsetDateTime,
    /// Whether a time server keeps the clock right.
    pub is_synchronised: bool,
}

impl Statement for Reading {
    const PURPOSE: &'static str = "time";
}

#[derive(Serialize, Deserialize)]
pub struct SignedReading {
    certificate: String,
    reading: Signed,
}

impl SignedReading {
    pub fn new(reading: &Reading, credential: &Identity) -> Result<Self, pki::Error> {
        Ok(Self { certificate: credential.certificate.clone(), reading: Signed::new(reading, credential)? })
    }

    /// Returns the reading if a control plane of this cluster has made it for the request with `nonce`.
    pub fn open(&self, nonce: Digest, operator_cas: &Trusted) -> Option<Reading> {
        let is_control_plane = Grant::from_pem(&self.certificate)?.roles.has(Role::ControlPlane);
        let reading: Reading = self.reading.open(&self.certificate)?;
        (is_control_plane && operator_cas.has_issued(&self.certificate) && reading.nonce == nonce).then_some(reading)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decisions::cluster::tests::{Example, now};

    #[test]
    fn only_a_fresh_reading_of_one_of_the_clusters_control_planes_counts() {
        let (ours, theirs) = (Example::new(json!({})), Example::new(json!({})));
        let reading = Reading { nonce: Digest::of("a"), time: now(), is_synchronised: false };
        let opens = |(cluster, node, nonce): (&Example, _, _)| {
            let signed = SignedReading::new(&reading, &cluster.config(node).credential).unwrap();
            signed.open(Digest::of(nonce), &ours.config("w1").trusted_operator_cas()).is_some()
        };
        let cases = [(&ours, "cp1", "a"), (&ours, "cp1", "b"), (&ours, "w1", "a"), (&theirs, "cp1", "a")];
        assert_eq!(cases.map(opens), [true, false, false, false]);
    }
}
