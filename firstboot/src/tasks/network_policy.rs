//! Enforces NetworkPolicy on this node: follows a control plane, admits new pods, and keeps the rules loaded.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use kimg_model::{
    api::network_policy::{PolicyRequest, PolicyUpdate, Sandbox},
    decisions::plan::Plan,
    values::{
        name::Name,
        ports,
        problem::{Code, Problem},
    },
};

use super::grace::GracePeriod;
use crate::{
    kubernetes::{leases, nodes::Nodes},
    network_policy::{
        Client, Enforcer, Reply, gate,
        sandboxes::{self, Record},
    },
    peers::Peers,
    system::{
        machine::Machine,
        supervisor::{Next, Supervisor},
        task::Task,
        threads,
    },
};

const RETRY: Duration = Duration::from_secs(1);
/// How often the rules are checked. `nft flush ruleset` deletes them.
const CHECK: Duration = Duration::from_secs(3);
/// How long no control plane may answer, as while their agents restart.
const UNANSWERED_GRACE: Duration = Duration::from_secs(30);
/// How long a pod may have an address without having passed the gate. It waits there for less.
const UNGATED_GRACE: Duration = Duration::from_mins(3);

struct Follower {
    node: Name,
    client: Client,
    enforcer: Enforcer,
}

pub fn start(plan: &Arc<Plan>, peers: Peers, nodes: Arc<Nodes>, supervisor: &Supervisor) {
    let machine = &supervisor.machine;
    let client = Client::new(plan.clone(), peers, machine.clone());
    let follower = Arc::new(Follower { node: plan.name.clone(), client, enforcer: Enforcer::new(machine.clone()) });
    start_gate(follower.clone(), supervisor);
    start_checks(follower.clone(), supervisor);
    start_following(follower, nodes, supervisor);
}

impl Follower {
    /// Asks for the node's policy, and gives it to the enforcer. Returns false if the control planes are too old.
    fn fetch(&self, starting: Option<&Sandbox>, is_brief: bool) -> Result<bool> {
        let known = self.enforcer.version();
        let request = PolicyRequest { node: self.node.clone(), known, starting: starting.cloned() };
        let (update, is_supported) = match self.client.ask(&request, is_brief, self.enforcer.has_policies())? {
            Reply::Unchanged => return Ok(true),
            Reply::Changed(update) => (update, true),
            Reply::Unsupported => (PolicyUpdate::default(), false),
        };
        let source = update.version.source;
        let is_covered =
            self.enforcer.offer(update, known) || self.enforcer.version().is_some_and(|it| it.source == source);
        // The answer may be the only one that covers the starting pod.
        ensure!(is_covered || starting.is_none(), "two control planes answered at once");
        Ok(is_supported)
    }

    fn admit(&self, record: &Record) -> Result<()> {
        let starting = Some(&record.sandbox);
        self.fetch(starting, true).or_else(|_| self.fetch(starting, false))?;
        self.enforcer.admit(record)
    }
}

fn start_gate(follower: Arc<Follower>, supervisor: &Supervisor) {
    supervisor.spawn(Task::PolicyGate, move |Supervisor { machine, progress, .. }| {
        let listener = progress.retry(Task::PolicyGate, || gate::listen(machine));
        loop {
            let ((plugin, _), follower) =
                (progress.retry(Task::PolicyGate, || Ok(listener.accept()?)), follower.clone());
            // A plugin that gets no answer asks again.
            threads::try_start(Box::new(move || drop(gate::serve(plugin, &|record| follower.admit(record))))).ok();
        }
    });
}

fn start_following(follower: Arc<Follower>, nodes: Arc<Nodes>, supervisor: &Supervisor) {
    let mut failing_since = None;
    supervisor.repeat(Task::NetworkPolicy, Duration::ZERO, move |Supervisor { machine, progress, .. }| {
        let fetched = follower.fetch(None, false);
        // The checks report rules that do not load.
        follower.enforcer.enforce().ok();
        // An API that is down is reported by the watch on Nodes, and no policy or pod can change meanwhile.
        let is_failing = fetched.is_err() && nodes.is_watching();
        failing_since = is_failing.then(|| failing_since.unwrap_or_else(|| machine.clock.now()));
        let has_lasted = failing_since.is_some_and(|since| machine.clock.since(since) > UNANSWERED_GRACE);
        let (problem, next) = match fetched {
            Ok(true) => (None, Next::NOW),
            Ok(false) => (Some(unsupported()), Next::After(CHECK)),
            Err(error) => (has_lasted.then(|| unanswered(&error)), Next::After(RETRY)),
        };
        progress.report(Task::NetworkPolicy, problem);
        next
    });
}

fn start_checks(follower: Arc<Follower>, supervisor: &Supervisor) {
    let mut grace = GracePeriod::new(UNGATED_GRACE, supervisor.machine.clock.now());
    supervisor.repeat(Task::PolicyRules, Duration::ZERO, move |Supervisor { machine, progress, .. }| {
        let enforcer = &follower.enforcer;
        let not_loaded = enforcer.check_and_enforce().err().map(|error| {
            let remedy = "No new pod starts here until they are. Mend the cause; the node keeps trying";
            problem(format!("this node's NetworkPolicy rules are not in force: {error:#}"), remedy).about("rules")
        });
        let ungated = enforcer.has_policies().then(|| ungated_pod(machine)).flatten();
        let problems = not_loaded.into_iter().chain(grace.filter(ungated, machine.clock.now()));
        progress.report_all(Task::PolicyRules, problems.collect());
        Next::After(CHECK)
    });
}

/// Finds a pod that got its address without kimg's CNI plugin, as from an outdated copy of the configuration.
fn ungated_pod(machine: &Machine) -> Option<Problem> {
    let (leases, gated) = (leases::all().ok()?, sandboxes::all(machine).ok()?);
    let address = leases.iter().find(|lease| gated.iter().all(|pod| pod.address != lease.address))?.address;
    let cause = format!("the pod at {address} was started without the CNI plugin `kimg-policy`, and gets no traffic");
    let remedy = "Add the plugin to every copy of kimg's configuration in /etc/cni/net.d, and delete the pod";
    Some(problem(cause, remedy).about("pods"))
}

fn unanswered(error: &anyhow::Error) -> Problem {
    let remedy = format!("Look at the control planes' agents, and let this node reach their port {}", ports::AGENT);
    problem(format!("this node keeps its last rules and starts no new pod, because {error:#}"), &remedy)
}

fn unsupported() -> Problem {
    let cause = "the control planes run a kimg that does not enforce NetworkPolicy".to_owned();
    problem(cause, "Upgrade them with `kimg cluster upgrade`").into_warning()
}

fn problem(cause: String, remedy: &str) -> Problem {
    Problem::new(Code::PolicyNotEnforced, cause, remedy)
}
