//! Runs on every node: reads the seed, joins the cluster, and stays to look after the node.

mod etcd;
mod host;
mod progress;
mod source;
mod system;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {}

fn main() {
    Arguments::parse();
}
