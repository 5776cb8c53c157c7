//! A local cluster that a test starts with `kimg up`.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    checks::{containing, eventually},
    command::Run,
    paths::{kimg, scratch},
};

/// Takes the lock that a test keeps while it runs a cluster or a VM, because a small machine has room for only one.
pub fn machine_lock() -> File {
    let lock = File::create(std::env::temp_dir().join("kimg-lab.lock")).expect("the lock file");
    lock.lock().expect("the lock");
    lock
}

/// A working folder for `kimg up` and the commands after it. Dropping it runs `kimg down`.
pub struct Lab {
    folder: TempDir,
    _machine: File,
}

impl Lab {
    /// Creates a folder with no nodes yet.
    pub fn empty() -> Self {
        Self { _machine: machine_lock(), folder: scratch() }
    }

    /// Runs `kimg up IMAGE` with these further arguments, split at spaces.
    pub fn up(image: &Path, arguments: &str) -> Self {
        let lab = Self::empty();
        lab.kimg("up").arg(image).args(arguments.split_whitespace()).succeeds();
        lab
    }

    /// Runs `kimg up IMAGE` on a cluster file with this text. With `--no-start`, the nodes wait for `kimg start`.
    pub fn up_cluster(image: &Path, cluster: &str, arguments: &str) -> Self {
        let lab = Self::empty();
        lab.declare(image, cluster, arguments);
        lab
    }

    /// Replaces the cluster file and runs `kimg up` on it.
    #[track_caller]
    pub fn declare(&self, image: &Path, cluster: &str, arguments: &str) {
        self.write("cluster.toml", cluster);
        self.kimg("up --cluster cluster.toml").arg(image).args(arguments.split_whitespace()).succeeds();
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().expect("a folder"))
            .and_then(|()| fs::write(&path, content))
            .expect("a new file");
        path
    }

    /// Returns a `kimg` command in this folder, with these arguments split at spaces.
    pub fn kimg(&self, arguments: &str) -> Command {
        let mut command = kimg();
        command.current_dir(&self.folder).args(arguments.split_whitespace());
        command
    }

    pub fn kubectl(&self, arguments: &str) -> Command {
        self.kimg(&format!("kubectl -- {arguments}"))
    }

    /// Returns a command that runs a shell script as root on a node.
    pub fn sh(&self, node: &str, script: &str) -> Command {
        let mut command = self.kimg(&format!("exec {node} -- sh -ec"));
        command.arg(script);
        command
    }

    /// Returns a command that runs a program of the host on the lab's network, at the last address of the nodes' subnet.
    pub fn on_network(&self, program: &str) -> Command {
        let record: Value =
            serde_json::from_slice(&fs::read(self.path(".kimg/lab/supervisor.json")).expect("a started lab"))
                .expect("JSON");
        let mut command = Command::new("nsenter");
        command.current_dir(&self.folder).arg(format!("--target={}", record["id"])).args(["--net", program]);
        command
    }

    /// Returns a node's entry in `kimg cluster status --json`.
    pub fn status(&self, node: &str) -> Value {
        let outcome = self.kimg("cluster status --json").outcome();
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
        let entry = report["nodes"].as_array().into_iter().flatten().find(|entry| entry["name"] == node);
        entry.cloned().unwrap_or_default()
    }

    /// Waits until a node itself reports a problem with this code, and returns it.
    #[track_caller]
    pub fn problem(&self, node: &str, code: &str, seconds: u64) -> Value {
        eventually(seconds, || {
            let printed = self.sh(node, "kimg-firstboot status --json").outcome();
            let status: Value = serde_json::from_str(&printed.stdout).map_err(|_| format!("{printed:?}"))?;
            let found = status["problems"].as_array().into_iter().flatten().find(|problem| problem["code"] == code);
            found.cloned().ok_or_else(|| format!("{node} has no problem {code}: {status:#}"))
        })
    }

    /// Applies Kubernetes objects. It tries for a minute, because a new namespace has no service account at first.
    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        let list =
            self.write("objects.json", json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string());
        eventually(60, || self.kubectl("apply --validate=false --filename").arg(&list).attempt());
    }

    /// Starts a pod with this `spec`, and waits until it is ready.
    #[track_caller]
    pub fn run_pod(&self, name: &str, spec: &Value, seconds: u64) {
        self.apply(&[json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec })]);
        let waited = self.kubectl(&format!("wait --for=condition=Ready pod/{name} --timeout={seconds}s")).attempt();
        assert!(waited.is_ok(), "{}", self.kubectl(&format!("describe pod {name}")).succeeds());
    }

    pub fn pod_address(&self, pod: &str) -> String {
        self.kubectl(&format!("get pod {pod} --output=jsonpath={{.status.podIP}}")).succeeds()
    }

    /// Waits until `kimg cluster status` has no error, and nothing to say about the manifests or their objects.
    #[track_caller]
    pub fn assert_manifests_work(&self, seconds: u64) {
        eventually(seconds, || {
            let report = self.kimg("cluster status --json").attempt()?;
            let codes = ["manifests-not-applied", "object-missing", "object-unavailable", "api-not-checked"];
            if codes.iter().any(|code| report.contains(code)) { Err(report) } else { Ok(()) }
        });
    }

    /// Starts a busybox pod that serves its own name on port 80, behind a Service of that name.
    #[track_caller]
    pub fn serve(&self, name: &str, node: &str, seconds: u64) {
        let overrides = format!(r#"--overrides={{"spec":{{"nodeName":"{node}","terminationGracePeriodSeconds":0}}}}"#);
        let script = format!("mkdir -p /tmp/www; echo {name} >/tmp/www/index.html; exec httpd -f -h /tmp/www");
        eventually(seconds, || self.kubectl("get serviceaccount default").attempt());
        self.kubectl(&format!(
            "run {name} --image=kimg.local/busybox:1 --port=80 --expose {overrides} --command -- sh -c"
        ))
        .arg(script)
        .succeeds();
        self.kubectl(&format!("wait --for=condition=Ready pod/{name} --timeout={seconds}s")).succeeds();
    }

    /// Waits until the pod `from` can fetch the Service `to` by its name.
    #[track_caller]
    pub fn assert_reaches(&self, from: &str, to: &str, seconds: u64) {
        eventually(seconds, || {
            containing(
                self.kubectl(&format!("exec {from} -- timeout 10 wget -qO- http://{to}.default.svc.cluster.local"))
                    .attempt()?,
                to,
            )
        });
    }

    /// Asserts that no node runs from this folder, and that it contains only these entries and the files in `logs`.
    #[track_caller]
    pub fn assert_contains_only(&self, entries: &str) {
        let script = "find . -mindepth 1 ! -path './logs/*' -printf '%P\\n' | sort | xargs; losetup --list | grep -F $PWD; pgrep -af $PWD/";
        assert_eq!(Command::new("sh").args(["-c", script]).current_dir(&self.folder).outcome().stdout.trim(), entries);
    }

    fn show_logs(&self) {
        eprintln!("{}", self.kubectl("get pods --all-namespaces --output=wide --request-timeout=5s").outcome().stdout);
        for node in fs::read_dir(self.path(".kimg/lab/nodes")).into_iter().flatten().flatten() {
            let name = node.file_name().display().to_string();
            let log = self.kimg(&format!("logs {name}")).outcome().stdout;
            let own: Vec<_> = log
                .lines()
                .filter(|line| [" kimg[", "kimg: ", "Kernel panic"].iter().any(|mark| line.contains(mark)))
                .collect();
            eprintln!("--- {name}\n{}", own[own.len().saturating_sub(25)..].join("\n"));
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            self.show_logs();
            self.kimg("down").outcome();
        } else {
            self.kimg("down").succeeds();
        }
    }
}
