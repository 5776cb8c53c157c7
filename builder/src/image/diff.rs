//! `kimg diff`: compares two builds, or writes a delta between them.

use std::path::PathBuf;

use anyhow::Result;
use kimg_image::commands::diff;

use crate::{stdout, update_source};

#[derive(clap::Args)]
pub struct Args {
    /// The output folder of the older build. With --out, also an update as a file or as REGISTRY/NAME:TAG
    before: PathBuf,
    /// The output folder of the newer build
    after: PathBuf,
    /// Write a delta: a small update, for nodes that run the older build
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    out: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    match &args.out {
        Some(file) => update_source::open(&args.after)?.write_delta(&update_source::open(&args.before)?, file),
        None => stdout::report(&diff::run(&args.before, &args.after)?, args.json),
    }
}
