//! The operator's tool: builds images, makes and operates clusters, and runs local nodes.

mod atomic;
mod build;
mod cluster;
mod disk;
mod lab;
mod layers;
mod lock;
mod oci;
mod outputs;
mod parallel;
mod program;
mod progress;
mod recipe;
mod rootfs;
mod size;
mod sources;
mod store;
mod texts;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use clap::Parser;

#[derive(Parser)]
#[command(name = "kimg", version, about)]
enum Command {
    /// Build an image from a recipe
    Build(build::Build),
    /// Validate a recipe, downloading nothing
    Check { recipe: PathBuf },
    /// Choose every version again, and write the lock beside the recipe
    Lock { recipe: PathBuf },
    /// Make and operate a cluster
    Cluster {
        #[command(subcommand)]
        command: cluster::Command,
        #[command(flatten)]
        folder: cluster::Folder,
    },
    /// Run kubectl on the cluster
    Kubectl {
        /// The output folder whose kubectl to run [default: the lab's, or the only one here, else PATH's]
        #[arg(long, value_name = "IMAGE_DIR")]
        image: Option<PathBuf>,
        #[command(flatten)]
        folder: cluster::Folder,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    #[command(flatten)]
    Lab(lab::Command),
}

fn main() -> ExitCode {
    kimg_model::pki::tls_provider().install_default().ok();
    let outcome = match Command::parse() {
        Command::Build(options) => build::build(&options),
        Command::Check { recipe } => build::check(&recipe),
        Command::Lock { recipe } => build::lock(&recipe),
        Command::Cluster { command, folder } => cluster::run(command, &folder),
        Command::Kubectl { image, folder, arguments } => cluster::kubectl::run(&folder, image, &arguments),
        Command::Lab(command) => lab::run(command),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
