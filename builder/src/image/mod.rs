//! The commands that build and examine images.

mod build;
mod bundle;
mod check;
mod diff;
mod init;
mod inspect;
mod lock;
mod push;
mod sign;
mod verify;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a starter recipe
    Init(init::Args),
    /// Build an image from a recipe
    Build(build::Args),
    /// Validate a recipe without downloading anything
    Check(check::Args),
    /// Choose the newest versions that the recipe allows, and write them to its lock
    Lock(lock::Args),
    /// Pack everything that a build reads into one file, for building offline
    Bundle(bundle::Args),
    /// List what a build contains, with sizes
    Inspect(inspect::Args),
    /// Show what changed between two builds, or write it as a small update
    Diff(diff::Args),
    /// Check a build's files against their digests
    Verify(verify::Args),
    /// Make a copy of a build that is signed for Secure Boot with your own key
    Sign(sign::Args),
    /// Upload a build's OCI image, or its update, to a registry
    Push(push::Args),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Init(args) => init::run(args),
        Command::Build(args) => build::run(args),
        Command::Check(args) => check::run(args),
        Command::Lock(args) => lock::run(args),
        Command::Bundle(args) => bundle::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Sign(args) => sign::run(args),
        Command::Push(args) => push::run(args),
    }
}
