//! The operator's tool: builds images, makes and operates clusters, and runs local nodes.

mod atomic;
mod build;
mod disk;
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

use std::{path::PathBuf, process::ExitCode};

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
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Build(options) => build::build(&options),
        Command::Check { recipe } => build::check(&recipe),
        Command::Lock { recipe } => build::lock(&recipe),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
