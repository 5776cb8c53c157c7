//! How the upgrade of one node appears in the report.

use kimg_model::{
    decisions::upgrade::{NodeUpgrade, Why},
    formats::update::Release,
};
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::rollout::{Change, Outcome, Plan};

#[derive(Clone)]
pub struct ImageChange(pub NodeUpgrade);

impl ImageChange {
    /// Returns a property of the old image and of the new one.
    fn both<T>(&self, read: fn(&Release) -> T) -> [T; 2] {
        [read(&self.0.from), read(&self.0.to)]
    }

    pub fn none(why: &Why) -> Plan<Self> {
        let (outcome, cause) = match why {
            Why::UpToDate => (Outcome::Unchanged, None),
            Why::NotChosen => (Outcome::LeftAlone, Some("--nodes does not name it")),
            Why::NoUpdateForItsRecipe => (Outcome::LeftAlone, Some("no update is for its recipe")),
            Why::Unreachable(cause) => (Outcome::Skipped, Some(cause.as_str())),
        };
        Plan::Leave(outcome, cause.map(String::from))
    }
}

impl Serialize for ImageChange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ([from, to], drain) = (self.both(Release::label), self.0.drain);
        let (kubernetes, etcd) = (self.both(|it| it.kubernetes), self.both(|it| it.etcd));
        json!({ "from": from, "to": to, "kubernetes": kubernetes, "etcd": etcd, "reboot": self.0.restarts(), "drain": drain, "kept-images": self.0.kept_images }).serialize(serializer)
    }
}

impl Change for ImageChange {
    const ACTIVITY: &str = "upgrading";
    const AFTER_FAILURE: &str = "The upgrade has stopped. Run it again to resume it";

    fn word(outcome: Outcome) -> &'static str {
        match outcome {
            Outcome::Planned => "planned",
            Outcome::Changed => "upgraded",
            Outcome::Unchanged => "up-to-date",
            Outcome::LeftAlone => "left-alone",
            Outcome::Skipped => "skipped",
            Outcome::Failed => "failed",
        }
    }

    fn summary(&self) -> String {
        let mut text = self.both(Release::label).join(" to ");
        for (program, [from, to]) in [("Kubernetes", self.both(|it| it.kubernetes)), ("etcd", self.both(|it| it.etcd))]
        {
            if from != to {
                text += &format!(", {program} {from} to {to}");
            }
        }
        text + match self.0 {
            NodeUpgrade { is_live: true, .. } => ", only workloads, with no reboot",
            NodeUpgrade { drain: true, .. } => ", with a drain",
            _ => "",
        }
    }
}
