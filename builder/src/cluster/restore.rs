//! `kimg cluster restore`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kimg_cluster::{
    Folder,
    operations::restore::{self, Data},
};
use kimg_model::values::name::Name;

use super::confirm;
use crate::{stdout, target};

#[derive(Args)]
pub struct Restore {
    /// A file from `kimg cluster backup`, or a snapshot as `kimg cluster snapshots` names it
    #[arg(required_unless_present_any = ["from_member", "empty"])]
    file: Option<PathBuf>,
    /// Take the data of this etcd node, which has survived a loss of quorum
    #[arg(long, value_name = "NODE", conflicts_with = "file")]
    from_member: Option<Name>,
    /// Start again with no data at all
    #[arg(long, conflicts_with_all = ["file", "from_member"])]
    empty: bool,
    /// Go on although these etcd nodes are unreachable. They must stay off until they are wiped
    #[arg(long, value_name = "NODE,...", value_delimiter = ',')]
    without: Vec<Name>,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Restore {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        let data = self.file.map(Data::named).or(self.from_member.map(Data::Member)).unwrap_or(Data::Empty);
        let report = restore::run(folder, &data, &self.without, |cluster, description| {
            confirm::ask(cluster, &format!("{description}\nThe old data is set aside on each node."), self.yes)
        })?;
        if self.json { stdout::json(&report) } else { Ok(()) }
    }
}
