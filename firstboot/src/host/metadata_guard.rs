//! Keeps pods from the service that hands out the seed, because user-data holds the cluster's keys.
//!
//! A pod's packets are forwarded and the node's own are not, so one rule serves any pod network.

use std::{net::SocketAddr, path::Path, process::Command};

use anyhow::Result;
use kimg_model::{digest::Digest, seed::Seed};

use super::stamp::Lifetime;
use crate::system::command::run_with_input;

const RULES: &str = include_str!("../../../images/templates/metadata-guard.nft");
/// Cloud controllers and storage drivers on the pod network may need the service.
const OPT_OUT: &str = "/etc/kimg/allow-pod-metadata";

pub fn apply(seed: &Seed) -> Result<()> {
    let rule = |server: &SocketAddr| {
        let family = if server.is_ipv4() { "ip" } else { "ip6" };
        format!("{family} daddr {} tcp dport {} reject with tcp reset", server.ip(), server.port())
    };
    let servers: Vec<_> = seed.served_from.iter().map(rule).collect();
    let rules = if Path::new(OPT_OUT).exists() {
        "table inet kimg-metadata\ndelete table inet kimg-metadata\n".to_owned()
    } else {
        RULES.replace("@SEED_SERVERS@", &servers.join("; "))
    };
    Lifetime::Boot.once("metadata-guard", Digest::of(&rules), || {
        run_with_input(Command::new("nft").args(["--file", "-"]), &rules).map(drop)
    })
}
