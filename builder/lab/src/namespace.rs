//! Creates, enters and ends a lab's namespaces, from the host.

use std::{
    env,
    ffi::OsString,
    io::{BufRead, BufReader},
    net::TcpListener,
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use kimg_base::program::{Program, UNSHARE, USER_NAMESPACES_HINT};
use kimg_cluster::Folder;
use nix::unistd::Uid;

use crate::{
    drivers::container,
    host::process::Process,
    state::lab::{Driver, Lab},
};

const NSENTER: Program = Program { name: "nsenter", package: "util-linux" };
const SLIRP: Program = Program { name: "slirp4netns", package: "slirp4netns" };
/// The environment variable that tells kimg that it runs inside a lab. Its value is the lab's path.
const INSIDE: &str = "KIMG_INSIDE_LAB";
/// The files that record the processes of the supervisor and of slirp4netns.
const SUPERVISOR: &str = "supervisor.json";
const UPLINK: &str = "uplink.json";

/// Fails if this user cannot use the driver on this host.
pub fn check_rights(driver: Driver) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "local nodes need Linux");
    ensure!(
        driver == Driver::Qemu || Uid::effective().is_root(),
        "the container driver needs root; use sudo, or `--driver qemu`"
    );
    Ok(())
}

pub fn is_inside(lab: &Lab) -> bool {
    env::var_os(INSIDE).is_some_and(|inside| inside == lab.path)
}

/// Replaces this process with the same command inside the lab. Returns `Ok` only if it is already inside.
pub fn enter(lab: &Lab) -> Result<()> {
    if is_inside(lab) {
        return Ok(());
    }
    Err(kimg_inside(lab, env::args_os().skip(1))?.exec()).context("cannot enter the lab")
}

/// Opens the folder's lab or rehearsal, and [`enter`]s it.
pub fn open_and_enter(folder: &Folder) -> Result<Lab> {
    let lab = Lab::open(folder)?;
    enter(&lab)?;
    Ok(lab)
}

/// Returns a command that runs kimg inside the lab. Creates the namespaces first if they do not exist.
pub fn kimg_inside(lab: &Lab, arguments: impl IntoIterator<Item = OsString>) -> Result<Command> {
    check_rights(lab.driver)?;
    let supervisor = match Process::recorded(&lab.path.join(SUPERVISOR))? {
        Some(running) => running,
        None => create(lab)?,
    };
    let mut command = NSENTER.command()?;
    command.arg(format!("--target={}", supervisor.id)).args(["--net", "--mount", "--pid"]);
    if fs::read_link(format!("/proc/{}/ns/user", supervisor.id))? != fs::read_link("/proc/self/ns/user")? {
        command.args(["--user", "--preserve-credentials"]);
    }
    // nsenter forks and passes no signal on, so the work would go on after the user has killed the command.
    command
        .args(["setpriv", "--pdeathsig=TERM", "env", "--chdir"])
        .arg(env::current_dir()?)
        .arg(env::current_exe()?)
        .args(arguments)
        .env(INSIDE, &lab.path);
    Ok(command)
}

/// Starts the supervisor in new namespaces, and returns its process.
fn create(lab: &Lab) -> Result<Process> {
    end(lab)?;
    // The supervisor gets this socket as its stdin. A socket stays in the network namespace that it was created in, so
    // the supervisor can serve the API on the host's loopback.
    let listener = TcpListener::bind(("127.0.0.1", lab.api_port))
        .with_context(|| format!("cannot listen on 127.0.0.1:{}, the lab's API port", lab.api_port))?;
    let log = lab.path.join("supervisor.log");
    let mut unshare = UNSHARE.command()?;
    if !Uid::effective().is_root() {
        unshare.arg("--map-root-user");
    }
    unshare.args(["--net", "--mount", "--propagation=slave", "--pid", "--kill-child"]);
    unshare.arg(env::current_exe()?).args(["supervise-lab", "--dir"]).arg(lab.folder().path());
    unshare.stdin(OwnedFd::from(listener)).stdout(Stdio::piped()).stderr(fs::File::create(&log)?.into_file());
    let output =
        unshare.current_dir("/").process_group(0).spawn()?.stdout.context("cannot read the supervisor's output")?;

    // Once the network is set up, the supervisor prints its process id in the host's PID namespace.
    let Some(id) = BufReader::new(output).lines().next().transpose()? else {
        bail!(
            "cannot create the lab's namespaces (without root, that needs user namespaces; {USER_NAMESPACES_HINT}): {}",
            fs::read_to_string(log)?.trim()
        );
    };
    let supervisor = Process::record(id.parse()?, &lab.path.join(SUPERVISOR))?;
    if lab.online {
        connect_uplink(lab, &supervisor).inspect_err(|_| drop(supervisor.kill(|| ())))?;
    }
    Ok(supervisor)
}

/// Gives the lab a route out. slirp4netns turns its packets into ordinary connections, so the host's routes and
/// firewall need no change.
fn connect_uplink(lab: &Lab, supervisor: &Process) -> Result<()> {
    let log = lab.path.join("uplink.log");
    let mut slirp = SLIRP.command()?;
    slirp.args(["--configure", "--disable-host-loopback", "--ready-fd=1", &supervisor.id.to_string(), "uplink"]);
    let (mut ready, signal) = std::io::pipe()?;
    slirp.stdin(Stdio::null()).stdout(signal).stderr(fs::File::create(&log)?.into_file());
    let id = slirp.current_dir("/").process_group(0).spawn()?.id();
    drop(slirp);
    if std::io::Read::read(&mut ready, &mut [0])? == 0 {
        bail!("slirp4netns failed: {}", fs::read_to_string(log)?.trim());
    }
    Process::record(id, &lab.path.join(UPLINK)).map(drop)
}

/// Kills the supervisor and the uplink. The kernel then ends the lab's other processes, its mounts and its network.
pub fn end(lab: &Lab) -> Result<()> {
    let thaw = || lab.nodes().for_each(container::thaw);
    for record in [SUPERVISOR, UPLINK] {
        Process::recorded(&lab.path.join(record))?.map_or(Ok(()), |process| process.kill(thaw))?;
    }
    Ok(())
}
