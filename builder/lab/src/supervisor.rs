//! The first process of a lab: it sets up the network, forwards the API, restarts container nodes that reboot, and
//! reaps orphaned processes.

use std::{
    io,
    net::{Shutdown, TcpListener, TcpStream},
    os::fd::AsFd,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_base::{
    note,
    program::{self, Program},
};
use kimg_cluster::{Folder, kubernetes::api};

use crate::{
    drivers::power,
    host::programs::{MOUNT, ip},
    state::{
        lab::{Driver, Lab},
        layout::BRIDGE,
    },
};

const NFT: Program = Program { name: "nft", package: "nftables" };

/// Runs until it is killed. Once the network is set up, calls `announce` with its id in the host's PID namespace.
pub fn run(folder: &Folder, announce: impl FnOnce(u32) -> Result<()>) -> Result<()> {
    ensure!(std::process::id() == 1, "this command is internal: `kimg up` runs it as the first process of a lab");
    let lab = Lab::open(folder)?;
    // /proc is still the host's, until the mount below.
    let id_on_host = fs::read_link("/proc/self")?.to_string_lossy().parse()?;
    program::run(MOUNT.command()?.args(["-t", "proc", "proc", "/proc"]))?;
    ip("link set lo up")?;
    // Without a fixed MAC address, the bridge would change its address whenever a node comes or goes.
    ip(&format!("link add {BRIDGE} address 52:54:00:00:00:01 up type bridge"))?;
    ip(&format!("address add {} dev {BRIDGE}", lab.layout.gateway))?;
    if lab.online {
        fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
        program::run(NFT.command()?.arg(kimg_model::asset!("lab/online.nft")))?;
    }
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    // Serve the same port on the lab's own loopback, for commands that run kubectl inside the lab.
    let (inner, inner_folder) = (TcpListener::bind(("127.0.0.1", lab.api_port))?, folder.clone());
    thread::spawn(move || forward_all(&inner, &inner_folder));
    announce(id_on_host)?;

    thread::spawn(reap_children);
    if lab.driver == Driver::Container {
        let folder = folder.clone();
        thread::spawn(move || restart_rebooted_nodes(&folder));
    }
    forward_all(&listener, folder);
    Ok(())
}

fn forward_all(listener: &TcpListener, folder: &Folder) {
    for client in listener.incoming().flatten() {
        let folder = folder.clone();
        thread::spawn(move || forward(client, &folder).inspect_err(|error| note!("cannot forward the API: {error:#}")));
    }
}

fn reap_children() {
    loop {
        if nix::sys::wait::wait().is_err() {
            thread::sleep(Duration::from_millis(200));
        }
    }
}

fn restart_rebooted_nodes(folder: &Folder) {
    loop {
        thread::sleep(Duration::from_secs(1));
        // Read the lab each time, because nodes can be added.
        let Ok(lab) = Lab::open(folder) else { continue };
        for node in lab.nodes().filter(|node| power::needs_restart(*node)) {
            // A separate process starts the node. This one reaps every child, so it could not wait for runc itself.
            let mut start = Command::new("/proc/self/exe");
            start.args(["start", "--after-reboot", node.machine.name.as_str(), "--dir"]).arg(folder.path());
            if let Err(error) = start.stdin(Stdio::null()).stdout(Stdio::null()).spawn() {
                note!("cannot restart {}: {error}", node.machine.name);
            }
        }
    }
}

/// Forwards one connection to a control plane.
fn forward(client: TcpStream, folder: &Folder) -> Result<()> {
    let (keys, state) = folder.cluster()?;
    let endpoint =
        api::pick(&state.cluster, &keys.trusted_kubernetes_cas().pem())?.context("the cluster has no control plane")?;
    let server = TcpStream::connect(endpoint.to_string())?;
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        to.set_nodelay(true).and_then(|()| io::copy(&mut from, &mut to)).ok();
        to.shutdown(Shutdown::Both).ok();
    };
    thread::scope(|scope| {
        scope.spawn(|| pass(&client, &server));
        pass(&server, &client);
    });
    Ok(())
}
