//! One node's status, as the operator sees it.

use anyhow::Result;
use kimg_model::{
    api::status::{NodeStatus, Stage},
    formats::pki::{Grant, KeyVersion},
    values::{
        name::{Host, Name},
        peer::Peer,
        problem::{Code, Problem},
        roles::Roles,
    },
};
use serde::Serialize;

use super::calls::Client;

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct NodeReport {
    pub name: Name,
    pub address: Host,
    pub roles: Roles,
    pub reachable: bool,
    /// The problems that the node reports, or the reason why it cannot be asked.
    pub problems: Vec<Problem>,
    pub status: Option<NodeStatus>,
    /// The grant of the machine that answered, if that was the right machine.
    #[serde(skip)]
    pub grant: Option<Grant>,
    /// Whether the address comes from a Node object that no control plane has admitted.
    #[serde(skip)]
    pub is_unadmitted: bool,
}

impl NodeReport {
    pub fn ask(client: &Client, peer: Peer, roles: Roles) -> Self {
        let Peer { name, address } = peer;
        Self::of(name, client.status(&address), address, roles)
    }

    fn of(name: Name, answer: Result<(NodeStatus, Grant)>, address: Host, roles: Roles) -> Self {
        let mut report = Self {
            name,
            address,
            roles,
            reachable: answer.is_ok(),
            problems: Vec::new(),
            status: None,
            grant: None,
            is_unadmitted: false,
        };
        let (name, address) = (&report.name, &report.address);
        match answer {
            Ok((status, grant)) => {
                let other = match &status.name {
                    _ if !grant.holder.covers(name) => Some(grant.holder.name()),
                    claimed => claimed.as_ref().filter(|claimed| *claimed != name).map(Name::as_str),
                };
                let wrong = other.map(|other| format!("the machine at {address} has the seed of {other}"));
                let wrong = wrong.map(|cause| Problem::new(Code::WrongPeer, cause, "Give it its own seed"));
                report.grant = wrong.is_none().then_some(grant);
                report.problems =
                    wrong.map_or_else(|| status.problems.iter().cloned().map(with_severity).collect(), |it| vec![it]);
                report.status = Some(status);
            }
            Err(error) => {
                let remedy = "If the machine is on, its console says what it waits for";
                let unreachable = || Problem::new(Code::Unreachable, format!("{address}: {error}"), remedy);
                report.problems = vec![error.downcast_ref().cloned().unwrap_or_else(unreachable)];
            }
        }
        report
    }

    pub fn peer(&self) -> Peer {
        Peer { name: self.name.clone(), address: self.address.clone() }
    }

    /// Returns the status and the grant if the right machine has answered, and otherwise what went wrong.
    pub fn answer(&self) -> Result<(&NodeStatus, &Grant), String> {
        let answer = self.status.as_ref().zip(self.grant.as_ref());
        answer.ok_or_else(|| self.errors().next().map(|error| error.cause.clone()).unwrap_or_default())
    }

    pub fn key_version(&self) -> Option<KeyVersion> {
        Some(self.status.as_ref()?.settings.as_ref()?.key_version)
    }

    pub fn has_error(&self, code: Code) -> bool {
        self.errors().any(|error| error.code == code)
    }

    pub fn is_ready(&self) -> bool {
        self.grant.is_some() && self.status.as_ref().is_some_and(|status| status.stage == Stage::Ready)
    }

    /// Whether the node has finished its boot and its API server, if it has one, is ready.
    pub fn is_serving(&self) -> bool {
        self.is_ready() && !self.has_error(Code::ApiServerUnready)
    }

    pub fn is_healthy(&self) -> bool {
        self.is_ready() && self.errors().next().is_none()
    }

    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.problems.iter().filter(|problem| problem.is_error())
    }

    pub fn stage(&self) -> String {
        self.status.as_ref().map_or("unreachable".to_owned(), |status| status.stage.to_string())
    }

    /// Describes the node's errors or, if it has none, what it waits for.
    pub fn trouble(&self) -> String {
        self.trouble_as(Problem::to_string)
    }

    pub fn trouble_as(&self, describe: impl Fn(&Problem) -> String) -> String {
        let errors: Vec<_> = self.errors().map(describe).collect();
        match self.status.as_ref().and_then(|status| status.waiting_for.as_ref()) {
            Some(what) if errors.is_empty() => format!("waiting for {what}"),
            _ => errors.join(" "),
        }
    }
}

/// Makes a user's pod that cannot pull its image a warning. A node of kimg 0.1 sends no subject and no severity, so
/// only the text can tell.
fn with_severity(problem: Problem) -> Problem {
    let is_of_a_users_pod = problem.code == Code::ImageNotBaked
        && problem.subject.is_none()
        && !problem.cause.starts_with("the pod kube-system/");
    if is_of_a_users_pod { problem.into_warning() } else { problem }
}

#[cfg(test)]
pub mod tests {

    use kimg_model::{formats::pki::Holder, values::roles::Role};
    use serde_json::{Value, json};
    use time::OffsetDateTime;

    use super::*;

    /// Returns the report on `name` when a ready worker of the pool `spot` answers. `more` is added to its status.
    pub fn answered(name: &str, mut more: Value) -> NodeReport {
        (more["name"], more["stage"]) = (name.into(), "ready".into());
        let (holder, roles) = (Holder::Pool { name: "spot".parse().unwrap() }, Roles::from_iter([Role::Worker]));
        let grant = Grant { holder, roles, ..Grant::operator(1, OffsetDateTime::UNIX_EPOCH) };
        let answer = Ok((serde_json::from_value(more).unwrap(), grant));
        NodeReport::of(name.parse().unwrap(), answer, "10.0.0.1".parse().unwrap(), Roles::default())
    }

    #[test]
    fn a_node_is_what_its_certificate_says() {
        let [posing, honest] = ["cp1", "spot-1"].map(|name| answered(name, json!({ "roles": ["control-plane"] })));
        assert!(!posing.is_ready() && posing.trouble().contains("has the seed of spot"));
        assert!(honest.is_ready() && honest.grant.unwrap().roles == Roles::from_iter([Role::Worker]));
    }

    #[test]
    fn a_users_pod_that_cannot_pull_is_a_warning_also_from_a_node_that_sends_no_severity() {
        let with = |code, pod| {
            let cause = format!("the pod {pod} cannot pull typo:1");
            answered("spot-1", json!({ "problems": [{ "code": code, "cause": cause, "remedy": "Bake it" }] }))
        };
        assert!(with(Code::ImageNotBaked, "default/web").is_healthy());
        assert!(!with(Code::ImageNotBaked, "kube-system/kube-proxy-x").is_healthy());
        assert!(!with(Code::StepFailed, "default/web").is_healthy());
    }

    #[test]
    fn a_warning_does_not_hide_what_a_node_waits_for() {
        let warning = Problem::new(Code::ImageNotBaked, "why", "Fix it").into_warning();
        let report = answered("spot-1", json!({ "problems": [warning], "waiting-for": "etcd" }));
        assert_eq!(report.trouble(), "waiting for etcd");
    }
}
