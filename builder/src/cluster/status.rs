//! `kimg cluster status`.

use std::{
    io::{self, IsTerminal},
    thread,
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use kimg_base::{terminal::printable, warning};
use kimg_cluster::{Folder, operations::status};

use crate::{stdout, target};

#[derive(Args)]
pub struct Status {
    /// Keep the table up to date until you interrupt it, with each node's versions, disk and memory
    #[arg(long, short)]
    watch: bool,
    /// Print the report as JSON. With --watch, each report is one line
    #[arg(long)]
    json: bool,
}

impl Status {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        if self.watch {
            return watch(folder, self.json);
        }
        let status = status::take(folder)?;
        stdout::report(&status, self.json)?;
        status.warnings().filter(|_| !self.json).for_each(|warning| warning!("{}", printable(&warning)));
        status.folder_warnings.iter().for_each(|warning| warning!("{warning}"));
        status.verdict()
    }
}

/// On a terminal each table replaces the last. Elsewhere a table is printed only if it differs.
fn watch(folder: &Folder, as_json: bool) -> Result<()> {
    const PAUSE: Duration = Duration::from_secs(2);
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
    let mut last = String::new();
    loop {
        let status = status::take(folder)?;
        let warnings = status.warnings().chain(status.folder_warnings.clone());
        let table =
            status.live_table() + &String::from_iter(warnings.map(|it| format!("warning: {}\n", printable(&it))));
        let text = match () {
            () if as_json => format!("{}\n", serde_json::to_value(&status)?),
            () if io::stdout().is_terminal() => format!("{CLEAR_SCREEN}{table}"),
            () if table == last => String::new(),
            () => format!("{table}\n"),
        };
        if stdout::stream(text)?.is_break() {
            return Ok(());
        }
        last = table;
        thread::sleep(PAUSE);
    }
}
