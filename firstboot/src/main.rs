//! `kimg-firstboot`, the program that runs on every node.

use std::process::ExitCode;

use clap::Parser;
use kimg_firstboot::Command;

fn main() -> ExitCode {
    kimg_model::formats::pki::tls_provider().install_default().ok();
    if Command::parse().run().inspect_err(|error| eprintln!("error: {error:#}")).unwrap_or(false) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
