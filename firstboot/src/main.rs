//! The agent, which runs on every node. It reads the seed, joins the cluster, and then keeps the node healthy.
//!
//! Imports go one way: `commands` uses `boot`, which starts `tasks` and the `server`. These share the `agent`, and use
//! the modules that manage parts of the node, such as `etcd` and `host`. At the bottom are `state`, then `system`.

mod admission;
mod agent;
mod boot;
mod commands;
mod containerd;
mod diagnostics;
mod etcd;
mod host;
mod kubernetes;
mod network_policy;
mod offsite;
mod peers;
mod power;
mod server;
mod source;
mod state;
mod system;
mod tasks;
#[cfg(test)]
mod testing;
mod update;
mod volumes;
mod workloads;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    kimg_model::formats::pki::tls_provider().install_default().ok();
    if commands::Command::parse().run().inspect_err(|error| eprintln!("error: {error:#}")).unwrap_or(false) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
