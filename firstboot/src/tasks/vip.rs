//! Checks that a control plane of this cluster answers at the VIP, and makes NodePorts answer there too.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::Result;
use kimg_model::{
    api::status::Stage,
    decisions::plan::Plan,
    formats::pki::{TlsFault, Trusted, failure_cause},
    values::{
        ports,
        problem::{Code, Problem},
    },
};
use reqwest::blocking::Client;

use super::grace::GracePeriod;
use crate::system::{
    http, network,
    progress::as_problem,
    supervisor::{Next, Supervisor},
    task::Task,
};

const INTERVAL: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a failure is not reported. A failover takes a fraction of this.
const GRACE: Duration = Duration::from_secs(10);
/// How often the rules for NodePorts are loaded again, because `nft flush` deletes them.
const REFRESH: Duration = Duration::from_secs(30);

pub fn start(plan: &Arc<Plan>, supervisor: &Supervisor) {
    let (Some(vip), plan) = (plan.config.cluster.vip, plan.clone()) else { return };
    supervisor.spawn(Task::Vip, move |supervisor| {
        let Supervisor { machine, progress, .. } = supervisor;
        let client = progress.retry(Task::Vip, || client(&plan.config.trusted_kubernetes_cas()));
        let mut grace = GracePeriod::new(GRACE, machine.clock.now());
        let (rules, mut loaded, mut load_failure) = (plan.vip_node_port_rules(vip), None, None);
        supervisor.run_rounds(INTERVAL, &mut || {
            if loaded.is_none_or(|at| machine.clock.since(at) >= REFRESH) {
                let outcome = network::load_rules(&rules);
                loaded = outcome.is_ok().then(|| machine.clock.now());
                load_failure = outcome.err().map(|error| as_problem(Task::Vip, &error));
            }
            // Until the node is ready, its own API server may be the one that is missing.
            let problem = (progress.status().stage == Stage::Ready).then(|| probe(&client, vip)).flatten();
            progress.report(Task::Vip, grace.filter(problem, machine.clock.now()).or_else(|| load_failure.clone()));
            Next::After(INTERVAL)
        });
    });
}

fn client(cas: &Trusted) -> Result<Client> {
    Ok(http::trusting(&cas.pem())?.connect_timeout(CONNECT_TIMEOUT).timeout(CONNECT_TIMEOUT * 2).build()?)
}

/// Probes the VIP. Any response counts: the certificate identifies the cluster, and each node checks its own server.
fn probe(client: &Client, vip: Ipv4Addr) -> Option<Problem> {
    let error = client.head(format!("https://{vip}:{}/livez/ping", ports::API_SERVER)).send().err()?;
    if TlsFault::of(&error) == Some(TlsFault::ForeignCa) {
        let cause = format!("the machine that answers at the VIP {vip} is not a control plane of this cluster");
        return Some(Problem::new(Code::VipTaken, cause, "Give this cluster or that machine another address"));
    }
    let why = if error.is_timeout() { "no answer".to_owned() } else { failure_cause(&error) };
    let remedy = "A control plane takes the VIP once its API server is ready; see `journalctl -u kimg-vip` on each";
    Some(Problem::new(Code::VipNotHeld, format!("no control plane answers at the VIP {vip}: {why}"), remedy))
}
