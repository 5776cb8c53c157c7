//! Waits for local nodes to become Ready, and reports their progress.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail, ensure};
use kimg_base::{
    note, parallel,
    terminal::printable,
    wait::{self, Final},
    warning,
};
use kimg_cluster::{Client, Folder, client::NodeReport, operations::pin};
use kimg_model::values::{name::Host, peer::Peer, problem::Code};

use crate::state::{lab::Driver, node::Node};

pub fn wait_for_all(folder: &Folder, nodes: &[Node]) -> Result<()> {
    let (keys, state) = folder.cluster()?;
    let client = Client::new(&keys, &state)?;
    let outcomes = parallel::each(nodes, |&node| wait_for(node, &client));
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    if !failures.is_empty() {
        bail!(
            "{}\nThe nodes were kept: inspect them with `kimg logs NODE`, or remove them with `kimg down`",
            failures.join("\n")
        );
    }
    folder.note_running(&Vec::from_iter(nodes.iter().map(|node| node.machine.name.clone())));
    Ok(())
}

/// Waits for as long as the node is on and keeps making progress. There is no overall timeout.
fn wait_for(node: Node, client: &Client) -> Result<()> {
    let (name, started) = (&node.machine.name, Instant::now());
    let (mut seen_statuses, mut last_progress, mut warned) = (HashSet::new(), started, HashSet::new());
    wait::polling(Duration::from_millis(100), name.as_str(), Duration::MAX, || {
        let peer = Peer { name: name.clone(), address: Host::Ip(node.machine.address.into()) };
        let report = NodeReport::ask(client, peer, Default::default());
        // Errors are shown here too, because a terminal cuts the status line short and `--quiet` hides it.
        for problem in report.problems.iter().filter(|problem| problem.code != Code::Unreachable) {
            if warned.insert((problem.code.clone(), problem.subject.clone())) {
                warning!("{name}: {}", printable(&problem.to_string()));
            }
        }
        let status = status_line(&report);
        if report.is_ready() {
            pin::check(&node.lab.folder(), [&report]).ok();
            return Ok(status);
        }
        check_is_on(node).map_err(Final)?;
        if seen_statuses.insert(status.clone()) {
            last_progress = Instant::now();
        } else if last_progress.elapsed() > progress_timeout(node.lab.driver) {
            let seconds = last_progress.elapsed().as_secs();
            bail!(Final(anyhow!("{name} has made no progress for {seconds} s: {status}")));
        }
        Err(anyhow!(status))
    })
    .map(|status| note!("{name}: {status} ({:.1} s)", started.elapsed().as_secs_f64()))
}

/// Returns how long a node may go without reaching a status that it has not had before.
fn progress_timeout(driver: Driver) -> Duration {
    Duration::from_secs(if driver == Driver::Container { 180 } else { 900 })
}

fn status_line(report: &NodeReport) -> String {
    match (report.reachable, report.trouble()) {
        (false, _) if report.problems.iter().all(|problem| problem.code == Code::Unreachable) => "booting".to_owned(),
        (_, errors) if errors.is_empty() => report.stage(),
        (_, errors) => format!("{}: {errors}", report.stage()),
    }
}

fn check_is_on(node: Node) -> Result<()> {
    ensure!(
        node.process()?.is_some(),
        "{} switched itself off; the last line on its console was: {}",
        node.machine.name,
        String::from_utf8_lossy(&fs_err::read(node.file("console.log"))?).trim_end().lines().last().unwrap_or("(none)")
    );
    Ok(())
}
