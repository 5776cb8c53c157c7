//! The machine that the agent runs on: its root folder, systemd and clock. Tests replace all three.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, LazyLock, Once},
};

use super::{
    clock::{Clock, SystemClock},
    command::run,
    systemd::{Systemctl, Systemd},
};

#[derive(Clone)]
pub struct Machine {
    pub root: PathBuf,
    /// False in a container, where firmware, drives and the kernel's command line are the host's.
    pub has_hardware: bool,
    pub systemd: Arc<dyn Systemd>,
    pub clock: Arc<dyn Clock>,
}

impl Machine {
    pub fn this_one() -> Self {
        Self {
            root: "/".into(),
            has_hardware: !is_container(),
            systemd: Arc::new(Systemctl),
            clock: Arc::new(SystemClock),
        }
    }

    pub fn boot_id(&self) -> anyhow::Result<String> {
        Ok(fs_err::read_to_string(self.path("/proc/sys/kernel/random/boot_id"))?.trim().to_owned())
    }

    /// Returns an absolute path of the node, relocated under the root folder.
    pub fn path(&self, absolute: &str) -> PathBuf {
        self.root.join(absolute.trim_start_matches('/'))
    }
}

/// Returns whether this is a container node, which sees its host's firmware tables, kernel command line and disks.
pub fn is_container() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| Path::new("/run/systemd/container").exists());
    *ANSWER
}

/// Waits for udev to process the devices that the machine booted with. Only the first call waits.
pub fn wait_for_devices() {
    static SETTLED: Once = Once::new();
    if !is_container() {
        SETTLED.call_once(|| {
            eprintln!("waiting for the machine's devices to be found");
            // A timeout is not an error: the caller looks for its device either way.
            run(Command::new("udevadm").args(["settle", "--timeout=20"])).ok();
        });
    }
}
