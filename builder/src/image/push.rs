//! `kimg push`: uploads a build, and prints its name with the digest.

use std::path::PathBuf;

use anyhow::Result;
use kimg_base::{oci::Reference, output::format::Format};
use kimg_image::commands::push;

use crate::stdout;

#[derive(clap::Args)]
pub struct Args {
    /// The output folder of a build
    dir: PathBuf,
    /// The name to push to, as REGISTRY/NAME:TAG
    reference: Reference,
    /// `oci`, `kubevirt` or `update` [default: oci, unless the build has only the update]
    #[arg(long)]
    format: Option<Format>,
}

pub fn run(args: Args) -> Result<()> {
    stdout::line(push::run(&args.dir, &args.reference, args.format)?)
}
