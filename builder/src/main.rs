//! The operator's tool: builds images, makes and operates clusters, and runs local nodes.

mod checks;
mod cluster;
mod folder;
#[cfg(target_os = "linux")]
mod image;
mod kubectl;
#[cfg(target_os = "linux")]
mod lab;
mod progress;
mod reference;
mod seed_check;
mod stdout;
mod target;
mod update_source;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[derive(Parser)]
#[command(name = "kimg", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show no progress, only results, warnings and errors
    #[arg(long, global = true)]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Image(image::Command),
    /// Make and operate a cluster
    Cluster {
        #[command(subcommand)]
        command: cluster::Command,
        #[command(flatten)]
        folder: folder::FolderOption,
    },
    /// Check a seed
    #[command(subcommand)]
    Seed(seed_check::SeedCommand),
    /// Run kubectl on the cluster
    Kubectl(kubectl::Kubectl),
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Lab(lab::Command),
    #[command(flatten)]
    Reference(reference::Command),
}

fn main() -> ExitCode {
    kimg_model::formats::pki::tls_provider().install_default().ok();
    let Cli { command, quiet } = Cli::parse();
    progress::show(quiet);
    let outcome = match command {
        #[cfg(target_os = "linux")]
        Command::Image(command) => image::run(command),
        Command::Cluster { command, folder } => cluster::run(command, &folder),
        Command::Kubectl(command) => command.run(),
        Command::Seed(command) => seed_check::run(command),
        #[cfg(target_os = "linux")]
        Command::Lab(command) => lab::run(command),
        Command::Reference(command) => reference::run(command, Cli::command()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
