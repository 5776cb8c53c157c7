//! `kimg cluster logs`.

use anyhow::Result;
use clap::Args;
use kimg_base::terminal::printable_lines;
use kimg_cluster::{Folder, operations::logs};
use kimg_model::{
    api::logs::{LogCursor, LogLine, LogName, LogRequest, LogSource, Since},
    values::name::Name,
};
use serde_json::json;

use crate::{stdout, target};

#[derive(Args)]
pub struct Logs {
    /// The node's name or address
    node: Name,
    /// A unit such as kubelet, a pod such as kube-apiserver, or NAMESPACE/POD[/CONTAINER] [default: the agent and the
    /// services that it runs]
    #[arg(value_name = "UNIT or POD")]
    name: Option<LogName>,
    /// Print the kernel's log
    #[arg(long, conflicts_with = "name")]
    kernel: bool,
    /// Keep printing new lines, also after the node has rebooted
    #[arg(long, short)]
    follow: bool,
    /// Start this long ago, as in 10m, or at a time such as 2027-01-02T03:04:05Z [default: the start of this boot]
    #[arg(long, value_name = "SPAN or TIME")]
    since: Option<Since>,
    /// Print the log of the boot before this one
    #[arg(long, conflicts_with = "follow")]
    previous_boot: bool,
    /// Print each line as a JSON object
    #[arg(long)]
    json: bool,
}

impl Logs {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        let Self { node, name, kernel, follow, since, previous_boot, json } = self;
        let source = name.map_or(if kernel { LogSource::Kernel } else { LogSource::Services }, LogSource::Named);
        let request = LogRequest { source, since, previous_boot, cursor: LogCursor::default() };
        let format = |line: &LogLine| if json { format!("{}\n", json!(line)) } else { for_people(line) };
        logs::run(folder, &node, request, follow, |lines| stdout::stream(String::from_iter(lines.iter().map(format))))
    }
}

fn for_people(LogLine { time, source, text }: &LogLine) -> String {
    let (date, (hour, minute, second, millisecond)) = (time.date(), time.to_hms_milli());
    printable_lines(&format!("{date}T{hour:02}:{minute:02}:{second:02}.{millisecond:03}Z {source}: {text}\n"))
}
