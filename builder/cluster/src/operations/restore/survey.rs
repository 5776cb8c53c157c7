//! Finds out what data the etcd nodes have, and which of them a restore starts from.

use anyhow::{Context, Result, bail, ensure};
use kimg_base::parallel;
use kimg_model::{
    api::{founding::FoundingRecord, recovery::EtcdInventory, routes},
    formats::pki::ClusterKeys,
    values::{name::Name, peer::Peer, roles::Role},
};

use crate::{client::Client, folder::state::State};

#[derive(Default)]
pub struct Survey {
    pub reachable: Vec<(Peer, FoundingRecord)>,
    /// Each with the reason.
    pub unreachable: Vec<(Name, String)>,
}

impl Survey {
    /// Asks the declared nodes, and then any other that they count as a member.
    pub fn take(client: &Client, keys: &ClusterKeys, state: &State) -> Result<Self> {
        let (mut survey, mut known, mut asked) = (Self::default(), state.cluster.peers_with(Role::Etcd), 0);
        while asked < known.len() {
            let peers = known[asked..].to_vec();
            asked = known.len();
            let answers = parallel::map(&peers, |peer| Ok(client.server(peer).ask::<routes::GetEtcdInventory>()))?;
            for (peer, answer) in peers.into_iter().zip(answers) {
                match answer {
                    Ok(EtcdInventory { record, members, .. }) => {
                        survey.reachable.push((peer, record));
                        for member in members {
                            let is_same = |old: &Peer| old.name == member.name || old.address == member.address;
                            if !known.iter().any(is_same) && !state.issuance.tombstones.contains_key(&member.name) {
                                known.push(member);
                            }
                        }
                    }
                    Err(error) => survey.unreachable.push((peer.name, format!("{error:#}"))),
                }
            }
        }
        // In the phases of a full rotation, nodes trust both CAs.
        let behind =
            survey.reachable.iter().filter(|(peer, _)| keys.rotation.is_none() && client.has_retired_ca(&peer.address));
        let behind: Vec<_> = behind.map(|(peer, _)| peer.name.as_str()).collect();
        ensure!(
            [0, survey.reachable.len()].contains(&behind.len()),
            "the old operator CA keeps {0} from joining the others. Finish `kimg cluster rotate`, or switch off {0}",
            behind.join(", ")
        );
        Ok(survey)
    }

    /// An unreachable node may still be serving the old cluster, so the operator must name each one.
    pub fn check_unreachable(&self, excused: &[Name]) -> Result<()> {
        let unexcused = self.unreachable.iter().filter(|(name, _)| !excused.contains(name));
        let reasons: Vec<_> = unexcused.map(|(name, why)| format!("{name}: {why}")).collect();
        let names: Vec<_> = self.unreachable.iter().map(|(name, _)| name.as_str()).collect();
        ensure!(
            reasons.is_empty(),
            "not every etcd node answers ({}). Start them or, if they stay off until they are wiped, give --without {}",
            reasons.join("; "),
            names.join(",")
        );
        Ok(())
    }

    /// Chooses the node that starts the new cluster.
    pub fn restorer(&self, survivor: Option<&Name>) -> Result<&Peer> {
        let Some(survivor) = survivor else {
            return self.reachable.first().map(|(peer, _)| peer).context("no etcd node answers; start at least one");
        };
        let Some((peer, record)) = self.reachable.iter().find(|(peer, _)| peer.name == *survivor) else {
            bail!("{survivor} is not an etcd node that answers; see `kimg cluster status`");
        };
        match record {
            FoundingRecord::Member { cluster, .. } => {
                if let Some((voter, _)) = self.reachable.iter().find(|(_, record)| record.serves() == Some(*cluster)) {
                    bail!(
                        "the cluster of {survivor} has quorum, as {} says, so there is nothing to recover. \
                         `kimg cluster remove` takes out a dead member. To finish a restore that was cut short, take \
                         a `kimg cluster backup` and restore that",
                        voter.name
                    );
                }
            }
            FoundingRecord::Damaged => {}
            _ => bail!("{survivor} {record}, and has no data to restore; `kimg cluster status` says who has"),
        }
        Ok(peer)
    }
}

#[cfg(test)]
mod tests {

    use kimg_model::{api::founding::Quorum, values::etcd_ids::ClusterId};

    use super::*;

    fn name(text: &str) -> Name {
        text.parse().unwrap()
    }

    #[test]
    fn a_survivor_has_data_of_a_cluster_without_quorum() {
        let member = |cluster, quorum| FoundingRecord::Member { cluster: ClusterId(cluster), quorum };
        for (own, other, is_taken) in [
            (member(1, Quorum::Lost), FoundingRecord::Waiting, true),
            (member(1, Quorum::Stopped), member(2, Quorum::Held), true),
            (member(1, Quorum::Stopped), member(1, Quorum::Held), false),
            (member(1, Quorum::Held), FoundingRecord::Waiting, false),
            (FoundingRecord::Joining { received: 1 }, member(1, Quorum::Lost), false),
            (FoundingRecord::Waiting, member(1, Quorum::Lost), false),
        ] {
            let peer = |text| Peer { name: name(text), address: text.parse().unwrap() };
            let survey =
                Survey { reachable: vec![(peer("a"), other), (peer("b"), own.clone())], unreachable: Vec::new() };
            assert_eq!(survey.restorer(Some(&name("b"))).ok(), is_taken.then_some(&peer("b")), "{own:?}");
        }
    }

    #[test]
    fn each_unreachable_node_must_be_named() {
        let survey =
            Survey { unreachable: ["a", "b"].map(|text| (name(text), String::new())).into(), reachable: Vec::new() };
        assert!(survey.check_unreachable(&[name("b")]).unwrap_err().to_string().ends_with("--without a,b"));
        survey.check_unreachable(&[name("b"), name("a")]).unwrap();
    }
}
