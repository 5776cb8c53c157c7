//! Runs on every node: reads the seed, joins the cluster, and stays to look after the node.

mod agent;
mod boot;
mod containerd;
mod etcd;
mod host;
mod http;
mod kubernetes;
mod membership;
mod progress;
mod source;
mod status;
mod system;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "kimg-firstboot", version, about)]
enum Command {
    /// Join this node to its cluster, and keep looking after it. systemd runs this at every boot
    Run,
    /// Print the node's stage, problems and timeline. Fails unless it is ready and well
    Status {
        #[arg(long)]
        json: bool,
    },
}

fn main() -> ExitCode {
    kimg_model::pki::tls_provider().install_default().ok();
    let outcome = match Command::parse() {
        Command::Run => boot::run().map(|()| true),
        Command::Status { json } => status::print(json),
    };
    if outcome.inspect_err(|error| eprintln!("error: {error:#}")).unwrap_or(false) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
