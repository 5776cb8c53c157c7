//! `kimg cluster etcd`.

use anyhow::Result;
use clap::Subcommand;
use kimg_base::{terminal::printable, warning};
use kimg_cluster::{
    Folder,
    operations::etcd::{defrag, repair, status},
};
use kimg_model::values::name::Name;

use crate::{stdout, target};

#[derive(Subcommand)]
pub enum Etcd {
    /// Show the members, their sizes and the alarms. Fails unless all have quorum and there is no alarm
    Status {
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Free unused space, one member at a time, and clear the alarm. A full database is compacted first
    Defrag,
    /// Set a member's data aside, and have it join again. Refused unless the others have quorum
    Repair { node: Name },
}

impl Etcd {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        match self {
            Self::Status { json } => show_status(folder, json),
            Self::Defrag => defrag::run(folder),
            Self::Repair { node } => repair::run(folder, &node),
        }
    }
}

fn show_status(folder: &Folder, as_json: bool) -> Result<()> {
    let status = status::take(folder)?;
    stdout::report(&status, as_json)?;
    for problem in status.problems.iter().filter(|_| !as_json) {
        let text = printable(&problem.to_string());
        if problem.is_error() { eprintln!("problem: {text}") } else { warning!("{text}") }
    }
    status.verdict()
}
