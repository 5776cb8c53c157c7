//! Remembers the admission records whose signatures have been checked. Every heartbeat of a Node brings its record again.

use std::collections::BTreeMap;

use kimg_model::{
    decisions::join::{AdmissionRecord, ListedNode},
    formats::pki::Trusted,
    values::digest::Digest,
};

use crate::kubernetes::objects::Node;

pub struct Records {
    cas: Trusted,
    /// By the Node's name: the digest of the signed text, and what it says if its signature is valid.
    opened: BTreeMap<String, (Digest, Option<AdmissionRecord>)>,
}

impl Records {
    pub fn new(cas: Trusted) -> Self {
        Self { cas, opened: BTreeMap::new() }
    }

    pub fn list(&mut self, node: &Node) -> ListedNode {
        let (name, signed) = (&node.metadata.name, Digest::of(node.signed_record()));
        let known = self.opened.remove(name).filter(|(digest, _)| *digest == signed);
        let record = known.map_or_else(|| node.open_record(&self.cas), |(_, record)| record);
        self.opened.insert(name.clone(), (signed, record.clone()));
        node.listed(record)
    }

    pub fn forget_all_but<V>(&mut self, listed: &BTreeMap<String, V>) {
        if self.opened.len() > listed.len() {
            self.opened.retain(|name, _| listed.contains_key(name));
        }
    }
}

#[cfg(test)]
mod tests {
    use kimg_model::formats::pki::{Identity, Signed};
    use serde_json::json;
    use time::OffsetDateTime;

    use super::*;
    use crate::{kubernetes::objects::DECLARED_ANNOTATION, testing};

    #[test]
    fn a_record_that_changes_is_checked_again() {
        let [own, foreign] = [(); 2].map(|()| Identity::new_authority("ca", OffsetDateTime::now_utc()).unwrap());
        let plan = testing::plan("w1");
        let record = AdmissionRecord::new(&plan.name, &plan.grant, plan.address());
        let [genuine, forged] = [&own, &foreign].map(|signer| {
            let annotations = json!({ DECLARED_ANNOTATION: json!(Signed::new(&record, signer).unwrap()).to_string() });
            serde_json::from_value::<Node>(json!({ "metadata": { "name": "w1", "annotations": annotations } })).unwrap()
        });
        let mut records = Records::new(Trusted::new(&own.certificate, None));
        let are_valid = [&genuine, &genuine, &forged, &genuine].map(|node| records.list(node).record.is_some());
        assert_eq!(are_valid, [true, true, false, true]);
        records.forget_all_but::<()>(&BTreeMap::new());
        assert!(records.opened.is_empty());
    }
}
