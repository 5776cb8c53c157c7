//! Container nodes: runc runs the image's root file system, with systemd as the first process.

use std::{
    ffi::OsString,
    io::IsTerminal,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_base::{
    atomic,
    program::{self, Program},
};
use kimg_model::values::{digest::Digest, json::merge_json};
use serde_json::{Value, json};

use super::boot_loader::BootLoader;
use crate::{
    host::{
        process::Process,
        programs::{MOUNT, ip},
    },
    state::{image::Image, lab::Lab, layout::BRIDGE, node::Node},
};

pub const RUNC: Program = Program { name: "runc", package: "runc" };
/// SIGRTMIN+4, which tells systemd to power off.
const POWER_OFF: &str = "38";
/// A node's capabilities, in the kernel's bit order. A `-` marks one that is withheld because it acts on the whole
/// host, such as loading modules, raw I/O, rebooting, setting the clock or reading the kernel's log.
const CAPABILITIES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE \
    NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER - - SYS_CHROOT SYS_PTRACE - SYS_ADMIN - SYS_NICE \
    SYS_RESOURCE - - MKNOD LEASE AUDIT_WRITE - SETFCAP - - - - - - PERFMON BPF";
/// The subfolder of the lab in which runc stores its state.
const RUNC_STATE: &str = "runc";

fn runc(lab: &Lab) -> Result<Command> {
    let mut runc = RUNC.command()?;
    runc.arg("--root").arg(lab.path.join(RUNC_STATE));
    Ok(runc)
}

pub fn start(node: Node, image: &Image) -> Result<Process> {
    let name = node.machine.name.as_str();
    remove(node)?;
    fs::create_dir_all(node.disk().join("var"))?;
    fs::set_permissions(node.disk().join("var"), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    let updated = BootLoader::of(node).choose_root(image)?;
    let root = updated.as_ref().map_or_else(|| mount_root(image), |mounted| Ok(mounted.0.clone()))?;
    let shared_disk = updated.is_none().then(|| image.raw()).transpose()?;
    atomic::write(&node.file("config.json"), specification(node, &root, shared_disk)?.to_string(), atomic::PRIVATE)?;

    // The node inherits this output and outlives this command, so it must be a file and not a pipe.
    let log = fs::File::create(node.file("console.log"))?.into_file();
    let mut create = runc(node.lab)?;
    create.args(["create", "--bundle"]).arg(node.file("")).arg("--pid-file").arg(node.file("pid")).arg(name);
    let created = create.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).status()?;
    ensure!(created.success(), "runc failed: {}", fs::read_to_string(node.file("console.log"))?.trim());
    let process = node.record_process()?;

    // The previous boot's link remains until the kernel has cleaned up that network namespace.
    ip(&format!("link delete {}", node.device())).ok();
    let peer = format!("name eth0 address {} netns {}", node.machine.mac, process.id);
    ip(&format!("link add {} master {BRIDGE} up type veth peer {peer}", node.device()))?;
    program::run(runc(node.lab)?.args(["start", name]))?;
    Ok(process)
}

/// Mounts the image's root partition in the lab's own mount namespace, once for all nodes.
fn mount_root(image: &Image) -> Result<PathBuf> {
    let root = image.folder.join("root");
    if root.join("usr").exists() {
        return Ok(root);
    }
    let raw = image.raw()?;
    fs::create_dir_all(&root)?;
    let disk = image.description.disk;
    let options = format!("ro,loop,offset={},sizelimit={}", disk.root_offset, disk.hash_offset);
    program::run(MOUNT.command()?.args(["-t", "erofs", "-o", &options]).args([&raw, &root]))
        .context("container nodes need EROFS and loop devices in the host's kernel; `--driver qemu` does not")?;
    Ok(root)
}

/// Returns the OCI runtime configuration of a node. `shared_disk` is the disk whose slot A it boots, if it has none of its own.
fn specification(node: Node, root: &Path, shared_disk: Option<PathBuf>) -> Result<Value> {
    let capabilities = capabilities()?;
    let lab_id = Digest::of(node.lab.path.as_os_str().as_encoded_bytes()).short();
    let mut specification: Value = serde_json::from_str(kimg_model::asset!("lab/container.json"))?;
    let own = json!({
        "root": { "path": root },
        "hostname": node.machine.name,
        "process": {
            "args": ["/bin/sh", "-c", kimg_model::asset!("lab/container-init.sh")],
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
        },
        // A relative path keeps the node below the cgroup of whoever started it.
        "linux": { "cgroupsPath": format!("kimg-{lab_id}-{}", node.machine.name), "resources": { "memory": { "limit": node.lab.memory } } },
    });
    merge_json(&mut specification, &own);
    let bind = |source: PathBuf, destination, mode| json!({ "source": source, "destination": destination, "type": "bind", "options": ["bind", mode] });
    let binds = [
        bind(node.disk().join("var"), "/var", "rw"),
        bind(node.file("seed"), "/var/lib/cloud/seed/nocloud", "ro"),
        // This is under /dev because systemd does not unmount anything there during shutdown.
        bind(BootLoader::of(node).folder, "/dev/kimg-disk", "rw"),
    ];
    let binds = binds.into_iter().chain(shared_disk.map(|disk| bind(disk, "/dev/kimg-image", "ro")));
    specification["mounts"].as_array_mut().context("the container configuration has no `mounts`")?.extend(binds);
    Ok(specification)
}

/// Returns the [`CAPABILITIES`] that are in this process's bounding set. It cannot grant any others.
fn capabilities() -> Result<Vec<String>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let bounding =
        status.lines().find_map(|line| line.strip_prefix("CapBnd:")).context("the kernel lists no capabilities")?;
    let bounding = u64::from_str_radix(bounding.trim(), 16)?;
    let available =
        CAPABILITIES.split(' ').enumerate().filter(|(bit, name)| *name != "-" && bounding & (1 << bit) != 0);
    Ok(available.map(|(_, name)| format!("CAP_{name}")).collect())
}

/// Asks logind, which lets kubelet end the pods first. A node that is too early in its boot for that gets a signal.
pub fn ask_to_power_off(node: Node) -> Result<()> {
    let name = node.machine.name.as_str();
    let run = |arguments: &[&str]| program::run(runc(node.lab)?.args(arguments)).map(drop);
    let asked = run(&["exec", name, "systemctl", "poweroff"]).or_else(|_| run(&["kill", name, POWER_OFF]));
    // A node that goes down at once ends the command that asked it to.
    if node.process()?.is_some() { asked } else { Ok(()) }
}

/// Thaws all of the node's cgroups.
///
/// Under cgroup v1 a frozen process survives SIGKILL, and keeps its node from ending. The runc inside a node briefly
/// freezes each container that it starts, so any power cut can leave a frozen process.
pub fn thaw(node: Node) {
    for state in freezer_states(node).into_iter().flatten().flatten() {
        // The cgroup may have been removed in the meantime.
        fs::write(state, "THAWED").ok();
    }
}

/// Returns the `freezer.state` files in and below the node's cgroup. There are none for a VM or under cgroup v2.
fn freezer_states(node: Node) -> Option<glob::Paths> {
    let record = node.lab.path.join(RUNC_STATE).join(node.machine.name.as_str()).join("state.json");
    let record: Value = serde_json::from_slice(&fs::read(record).ok()?).ok()?;
    let cgroup = glob::Pattern::escape(record["cgroup_paths"]["freezer"].as_str()?);
    glob::glob(&format!("{cgroup}/**/freezer.state")).ok()
}

/// Removes runc's state and the cgroups of a node that has ended.
pub fn remove(node: Node) -> Result<()> {
    program::run(runc(node.lab)?.args(["delete", "--force", node.machine.name.as_str()])).map(drop)
}

/// Returns the `runc exec` command that runs `command` on the node.
pub fn exec(node: Node, command: &[OsString]) -> Result<Command> {
    let mut exec = runc(node.lab)?;
    exec.arg("exec");
    if std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
        exec.args(["--tty", "--env", "TERM=xterm"]);
    }
    exec.arg(node.machine.name.as_str()).args(command);
    Ok(exec)
}
