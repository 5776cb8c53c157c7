//! The sequence of a boot, from seed to Ready. Each step checks the machine's actual state, so the agent can be killed
//! at any point and run again.

mod context;
mod control_plane;
mod etcd;
mod head_start;
mod identity;
mod images;
mod kubernetes;
mod node_api;
mod preflight;
mod seed;
pub mod simulated;
mod vagrant_box;
mod worker;

use std::{net::Ipv4Addr, sync::Arc};

use kimg_model::{
    api::status::Stage,
    cloud_init::seed::Seed,
    formats::{image::Image, node::NodeConfig},
    values::roles::Role,
};

use self::context::Boot;
use crate::{
    host,
    kubernetes::control_plane::write_first_files,
    peers::Peers,
    server,
    system::{supervisor::Supervisor, task::Task, threads},
    tasks::{
        catch_up, clock, disk_watch, history, new_seed, old_images, removal_watch, renewal, revocation_watch,
        settings_trial::PlanSlot, snapshot_upload, uncordon,
    },
};

/// Runs the boot, and returns once the node is ready. The tasks that it started keep running.
pub fn run(image: Image, supervisor: &Supervisor) {
    supervisor.progress.enter(Stage::Seed);
    disk_watch::start(supervisor);
    let plan_slot = PlanSlot::default();
    let seed = Arc::new(seed::wait(&plan_slot, supervisor));
    new_seed::start(seed.clone(), supervisor);
    match seed.kimg.clone() {
        Some(config) => join_cluster(seed, config, image, &plan_slot, supervisor),
        None => apply_user_data_only(&seed, &image, supervisor),
    }
    supervisor.progress.enter(Stage::Ready);
}

/// Boots with a seed that has no `kimg:` key. Its commands may set up Kubernetes, as those of Cluster API do.
fn apply_user_data_only(seed: &Seed, image: &Image, supervisor: &Supervisor) {
    let progress = &supervisor.progress;
    progress.enter(Stage::Host);
    progress.retry(Task::Host, || host::set_up(seed, None, image, supervisor));
    progress.note("the seed has no `kimg:` key, so kimg joins no cluster");
    images::start_containerd(image, &[], supervisor);
    progress.retry(Task::UserCommands, || host::run_user_commands(seed, progress));
}

fn join_cluster(seed: Arc<Seed>, config: NodeConfig, image: Image, plan_slot: &PlanSlot, supervisor: &Supervisor) {
    let progress = &supervisor.progress;
    let agent = node_api::open(&config, image, Ipv4Addr::UNSPECIFIED, supervisor);

    progress.enter(Stage::Host);
    progress.retry(Task::Host, || host::set_up(&seed, identity::declared_name(&agent.grant), &agent.image, supervisor));
    clock::start(agent.clone());
    server::metadata_relay::start(&config, supervisor);

    progress.enter(Stage::Preflight);
    preflight::check(&agent.grant.roles, &config, seed.platform, supervisor);
    let plan = Arc::new(identity::make_plan(config, identity::interface(&agent), &seed, &agent));
    let peers = &progress.retry(Task::Keys, || Peers::new(&plan));
    removal_watch::stay_out_or_start(&plan, peers, &agent.nodes, supervisor);

    let boot = Boot { plan: &plan, agent: &agent, peers, supervisor, machine: &supervisor.machine, progress };
    let etcd_identity = progress.retry(Task::Keys, || crate::etcd::write_certificates(boot.machine, &plan));
    plan_slot.get_or_init(|| plan.clone());
    catch_up::start(plan.clone(), peers.clone(), supervisor);
    revocation_watch::start(plan.clone(), peers.clone(), agent.clone());
    renewal::start(plan.clone(), supervisor);
    if plan.has(Role::Etcd) {
        progress.retry(Task::Etcd, || boot.start_etcd());
    } else {
        history::start(&plan, peers, &agent.nodes, supervisor);
    }

    // If writing the files fails, the control plane's start tries again and reports it.
    let write_files = || plan.config.control_plane.as_ref().map(|keys| write_first_files(&plan, keys).ok());
    let mut containerd = None;
    threads::beside(Box::new(write_files), &mut || {
        let start = || images::start_containerd(&plan.image, &plan.proxy_environment(), supervisor);
        containerd = plan.grant.roles.runs_kubelet().then(start);
    });

    // The seed's commands run in parallel with the boot, because they may prepare the node or wait for the boot to end.
    supervisor.spawn(Task::UserCommands, move |Supervisor { progress, .. }| {
        progress.retry(Task::UserCommands, || host::run_user_commands(&seed, progress));
    });
    if let Some(containerd) = &containerd {
        boot.start_kubernetes(containerd, etcd_identity);
        boot.wait_until_ready();
        uncordon::start(plan.clone(), supervisor);
    }
    old_images::start(agent.clone(), containerd);
    boot.wait_for_etcd_member();
    snapshot_upload::wait_until_new_store_works(&plan, supervisor);
}
