//! A client for etcd: the JSON gateway on its client port, and the member list on its peer port.

use std::{fmt, time::Duration};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use fs_err as fs;
use kimg_model::{
    api::{exclusions::Exclusions, founding::Member},
    decisions::founding::{MemberIdentity, MemberList},
    values::{
        etcd_ids::{ClusterId, MemberId},
        name::{Host, Name},
        ports,
        secret::Secret,
    },
};
use reqwest::{
    Url,
    blocking::{Client, RequestBuilder, Response},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    membership_api::MembershipApi,
    urls::{LOOPBACK, client_url, peer_url},
};
use crate::{
    state::paths::{ETCD_CA, ETCD_CERTIFICATE, ETCD_KEY},
    system::http,
};

const EXCLUSIONS: &str = "/kimg/exclusions";
/// Needed because etcd without quorum blocks a request instead of refusing it.
const TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Gateway {
    client: Client,
    certificate: String,
    client_port: u16,
}

impl Gateway {
    pub fn new() -> Result<Self> {
        let certificate = fs::read_to_string(ETCD_CERTIFICATE)?;
        let identity = Secret::new(format!("{certificate}\n{}", fs::read_to_string(ETCD_KEY)?));
        let client = http::mutual_tls(&fs::read_to_string(ETCD_CA)?, &identity)?
            .timeout(TIMEOUT)
            .connect_timeout(CONNECT_TIMEOUT)
            .build()
            .context("cannot use etcd's certificates")?;
        Ok(Self { client, certificate, client_port: ports::ETCD_CLIENT })
    }

    /// Returns a client whose loopback calls go to a control plane's balancer, and so to any healthy member.
    pub fn through_balancer(self) -> Self {
        Self { client_port: ports::ETCD_BALANCER, ..self }
    }

    /// Reloads the certificate if it was renewed.
    pub fn refresh(&mut self) -> Result<()> {
        if fs::read_to_string(ETCD_CERTIFICATE)? != self.certificate {
            *self = Self::new()?;
        }
        Ok(())
    }

    /// Returns whether a member is up, with quorum. A learner that has taken over a wiped voter's address does not count.
    pub fn serves(&self, member_list: &MemberList, member: &Member) -> bool {
        self.member_list(&member.address).is_ok_and(|theirs| theirs.cluster == member_list.cluster)
    }

    /// Raises a name's tombstone. It is never lowered, so an old cluster folder cannot bring a removed node back.
    pub fn raise_tombstone(&self, voter: &Host, name: &Name, generation: u64) -> Result<()> {
        let value = BASE64_STANDARD.encode(self.tombstone(voter, name)?.max(generation).to_string());
        self.call::<Value>(voter, "kv/put", json!({ "key": tombstone_key(name), "value": value })).map(drop)
    }

    pub fn exclusions(&self) -> Result<Exclusions> {
        Ok(self.stored_exclusions()?.0)
    }

    /// Returns the local member's metrics, in Prometheus' text format.
    pub fn metrics(&self) -> Result<Response> {
        Ok(self.client.get(format!("{}/metrics", client_url(&LOOPBACK))).send()?.error_for_status()?)
    }

    /// Adds to the exclusions that etcd stores.
    pub fn exclude(&self, more: &Exclusions) -> Result<()> {
        let key = BASE64_STANDARD.encode(EXCLUSIONS);
        loop {
            let (stored, revision) = self.stored_exclusions()?;
            let mut all = stored.clone();
            all.merge(more);
            let put =
                json!({ "request_put": { "key": key, "value": BASE64_STANDARD.encode(serde_json::to_vec(&all)?) } });
            let is_unchanged = json!({ "key": key, "target": "MOD", "mod_revision": revision });
            let transaction = json!({ "compare": [is_unchanged], "success": [put] });
            if all == stored || self.call::<Value>(&LOOPBACK, "kv/txn", transaction)?["succeeded"] == true {
                return Ok(());
            }
        }
    }

    /// Returns the stored exclusions, and the revision that last changed them.
    fn stored_exclusions(&self) -> Result<(Exclusions, Value)> {
        let reply: Value = self.call(&LOOPBACK, "kv/range", json!({ "key": BASE64_STANDARD.encode(EXCLUSIONS) }))?;
        let Some(value) = reply["kvs"][0]["value"].as_str() else { return Ok((Exclusions::default(), "0".into())) };
        let exclusions = serde_json::from_slice(&BASE64_STANDARD.decode(value)?);
        Ok((exclusions.with_context(|| format!("{EXCLUSIONS} is damaged"))?, reply["kvs"][0]["mod_revision"].clone()))
    }

    pub(super) fn call<T: DeserializeOwned>(&self, voter: &Host, path: &str, request: Value) -> Result<T> {
        self.call_within(TIMEOUT, voter, path, request)
    }

    pub(super) fn call_within<T: DeserializeOwned>(
        &self,
        timeout: Duration,
        voter: &Host,
        path: &str,
        request: Value,
    ) -> Result<T> {
        let url = format!("https://{}/v3/{path}", voter.with_port(self.client_port));
        send(self.client.post(&url).json(&request).timeout(timeout)).context(url)
    }
}

impl MembershipApi for Gateway {
    fn member_list(&self, voter: &Host) -> Result<MemberList> {
        let reply: Reply = self.call(voter, "cluster/member/list", json!({ "linearizable": true }))?;
        Ok(MemberList { cluster: ClusterId(reply.header.cluster_id.0), members: parse_members(reply.members)? })
    }

    fn members(&self, host: &Host) -> Result<Vec<Member>> {
        parse_members(send(self.client.get(format!("{}/members", peer_url(host))))?)
    }

    fn add_learner(&self, voter: &Host, learner: &Host) -> Result<MemberIdentity> {
        let reply: Reply =
            self.call(voter, "cluster/member/add", json!({ "peerURLs": [peer_url(learner)], "isLearner": true }))?;
        let member = reply.member.context("etcd did not name the member that it added")?;
        Ok(MemberIdentity { cluster: ClusterId(reply.header.cluster_id.0), member: MemberId(member.id.0) })
    }

    fn promote(&self, voter: &Host, learner: MemberId) -> Result<()> {
        self.call::<Value>(voter, "cluster/member/promote", json!({ "ID": learner.0.to_string() })).map(drop)
    }

    fn remove(&self, voter: &Host, member: MemberId) -> Result<()> {
        self.call::<Value>(voter, "cluster/member/remove", json!({ "ID": member.0.to_string() })).map(drop)
    }

    fn flush(&self, voter: &Host) -> Result<()> {
        // Deleting a key that does not exist adds an entry to the log, and changes nothing.
        match self.call::<Value>(voter, "kv/deleterange", json!({ "key": BASE64_STANDARD.encode("/kimg/nothing") })) {
            // etcd refuses the write only after it has reached the log, so the flush has happened.
            Err(error) if error.downcast_ref().is_some_and(Refusal::is_for_corruption) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    fn tombstone(&self, voter: &Host, name: &Name) -> Result<u64> {
        let reply: Value = self.call(voter, "kv/range", json!({ "key": tombstone_key(name) }))?;
        let Some(value) = reply["kvs"][0]["value"].as_str() else { return Ok(0) };
        serde_json::from_slice(&BASE64_STANDARD.decode(value)?)
            .with_context(|| format!("the tombstone of {name} is damaged"))
    }
}

/// Returns the members that the etcd at `url` last knew of, using the caller's own client.
pub fn listed_members(client: &Client, url: &str) -> Result<Vec<Member>> {
    parse_members(send::<Reply>(client.post(format!("{url}/v3/cluster/member/list")).json(&json!({})))?.members)
}

fn tombstone_key(name: &Name) -> String {
    BASE64_STANDARD.encode(format!("/kimg/removed/{name}"))
}

fn send<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let response = request.send()?;
    let status = response.status();
    if !status.is_success() {
        bail!(response.json().unwrap_or_else(|_| Refusal { code: 0, message: status.as_str().to_owned() }));
    }
    Ok(response.json()?)
}

/// A gRPC status, as the gateway passes it on.
#[derive(Debug, Deserialize)]
pub(super) struct Refusal {
    code: u32,
    message: String,
}

impl Refusal {
    /// Returns whether the requested revision is compacted already.
    pub fn is_out_of_range(&self) -> bool {
        self.code == 11
    }

    fn is_for_corruption(&self) -> bool {
        self.code == 15
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

#[derive(Deserialize)]
struct Reply {
    header: Header,
    member: Option<ListedMember>,
    #[serde(default)]
    members: Vec<ListedMember>,
}

#[derive(Deserialize)]
struct Header {
    cluster_id: Number,
}

#[derive(Deserialize)]
struct ListedMember {
    #[serde(alias = "ID")]
    id: Number,
    #[serde(default)]
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(default, rename = "clientURLs")]
    client_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    is_learner: bool,
}

/// A number, which the peer port sends as a JSON number and the gateway as a string.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Number(pub u64);

impl TryFrom<Value> for Number {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        value
            .as_u64()
            .or_else(|| value.as_str()?.parse().ok())
            .map(Self)
            .ok_or_else(|| format!("{value} is not a number"))
    }
}

fn parse_members(members: Vec<ListedMember>) -> Result<Vec<Member>> {
    let host = |url: &String| Url::parse(url).ok()?.host_str()?.trim_matches(['[', ']']).parse().ok();
    let parse = |member: ListedMember| {
        let id = MemberId(member.id.0);
        let address = member.peer_urls.first().and_then(host);
        Ok(Member {
            id,
            name: member.name.parse().ok(),
            address: address.with_context(|| format!("etcd member {id} has the peer URLs {:?}", member.peer_urls))?,
            is_learner: member.is_learner,
            has_started: !member.client_urls.is_empty(),
        })
    };
    members.into_iter().map(parse).collect()
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn the_member_lists_of_both_ports_parse_alike() {
        let gateway = r#"[{"ID": "18446744073709551615", "peerURLs": ["https://[fd00::2]:2380"], "isLearner": true},
            {"ID": "10", "name": "cp1", "peerURLs": ["https://cp1.test:2380"], "clientURLs": ["https://cp1.test:2379"]}]"#;
        let peer_port = r#"[{"id": 18446744073709551615, "peerURLs": ["https://[fd00::2]:2380"], "isLearner": true},
            {"id": 10, "name": "cp1", "peerURLs": ["https://cp1.test:2380"], "clientURLs": ["https://cp1.test:2379"]}]"#;
        let host = |text: &str| text.parse().unwrap();
        let expected = [
            Member {
                id: MemberId(u64::MAX),
                name: None,
                address: host("fd00::2"),
                is_learner: true,
                has_started: false,
            },
            Member {
                id: MemberId(10),
                name: "cp1".parse().ok(),
                address: host("cp1.test"),
                is_learner: false,
                has_started: true,
            },
        ];
        for text in [gateway, peer_port] {
            assert_eq!(parse_members(serde_json::from_str(text).unwrap()).unwrap(), expected);
        }
    }
}
