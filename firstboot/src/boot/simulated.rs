//! Boots a worker that has no machine of its own, so that a thousand can run on one node. It speaks to the control planes
//! and to the operator as a real worker's agent does, but starts no program and leaves the kernel alone.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use kimg_model::{
    api::{network_policy::PolicyRequest, status::Stage},
    decisions::plan::{Interface, Plan},
    formats::image::Image,
};
use serde_json::json;

use super::{context::Boot, identity, node_api};
use crate::{
    kubernetes::{api::NODES, kubelet},
    network_policy::{Client, Reply},
    peers::Peers,
    source,
    state::membership,
    system::{
        machine::Machine,
        network::local_interfaces,
        supervisor::{Next, Supervisor},
        task::Task,
    },
    tasks::{
        catch_up, history, rejoin, removal_watch, revocation_watch,
        settings_trial::{self, PlanSlot},
        uncordon,
    },
};

/// Returns once the worker is ready. The kernel must treat `address` as one of this node's.
pub fn run(image: Image, address: Ipv4Addr, supervisor: &Supervisor) -> Result<()> {
    let (Supervisor { machine, progress, .. }, plan_slot) = (supervisor, PlanSlot::default());
    let (seed, _) = source::settle(supervisor, &|config| membership::check(machine, config), &|_| Ok(()));
    let seed = settings_trial::resume(seed, &plan_slot, supervisor);
    let config = seed.kimg.clone().context("the seed has no `kimg:` key")?;
    let agent = node_api::open(&config, image, address, supervisor);
    let loopback = local_interfaces()?.into_iter().next().context("this node has no interface")?;
    let interface = Interface { address: std::net::IpAddr::V4(address).into(), ..loopback };
    let plan = plan_slot.get_or_init(|| Arc::new(identity::make_plan(config, interface, &seed, &agent)));

    let peers = &progress.retry(Task::Keys, || Peers::new(plan));
    removal_watch::stay_out_or_start(plan, peers, &agent.nodes, supervisor);
    catch_up::start(plan.clone(), peers.clone(), supervisor);
    revocation_watch::start(plan.clone(), peers.clone(), agent.clone());
    history::start(plan, peers, &agent.nodes, supervisor);
    let boot = Boot { plan, agent: &agent, peers, supervisor, machine, progress };
    boot.join_as_worker();
    membership::remember(machine, plan)?;
    follow_policy(boot);
    kubelet::start(machine, plan)?;
    progress.retry(Task::Kubelet, || report_ready(machine, plan));
    rejoin::start(plan.clone(), peers.clone(), agent.nodes.clone(), supervisor);
    boot.wait_until_ready();
    uncordon::start(plan.clone(), supervisor);
    progress.enter(Stage::Ready);
    Ok(())
}

/// Fetches the node's rules, and loads none.
fn follow_policy(Boot { plan, peers, supervisor, machine, .. }: Boot) {
    let client = Client::new(plan.clone(), peers.clone(), machine.clone());
    let mut request = PolicyRequest { node: plan.name.clone(), known: None, starting: None };
    supervisor.repeat(Task::NetworkPolicy, Duration::ZERO, move |_| {
        let reply = client.ask(&request, false, false);
        if let Ok(Reply::Changed(update)) = &reply {
            request.known = Some(update.version);
        }
        reply.map_or(Next::After(Duration::from_secs(1)), |_| Next::NOW)
    });
}

/// Stands in for kubelet's first report. No heartbeat follows.
fn report_ready(machine: &Machine, plan: &Plan) -> Result<()> {
    let status = json!({
        "conditions": [{ "type": "Ready", "status": "True", "reason": "Simulated" }],
        "addresses": [{ "type": "InternalIP", "address": plan.address() }],
        "nodeInfo": { "bootID": machine.boot_id()?, "kubeletVersion": format!("v{}", plan.image.kubernetes.version) },
    });
    kubelet::api(machine, plan)?.patch(&format!("{NODES}/{}/status", plan.name), &json!({ "status": status })).map(drop)
}
