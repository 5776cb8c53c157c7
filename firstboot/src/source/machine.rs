//! What the sources may look at. Tests put a folder in place of `/`.

use std::path::PathBuf;

use fs_err as fs;

use crate::system;

pub struct Machine {
    pub root: PathBuf,
    /// False in a container, where firmware, drives and the kernel's command line are the host's.
    pub has_hardware: bool,
}

impl Machine {
    pub fn this_one() -> Self {
        Self { root: "/".into(), has_hardware: !system::machine::is_container() }
    }

    pub fn path(&self, absolute: &str) -> PathBuf {
        self.root.join(absolute.trim_start_matches('/'))
    }

    /// Empty when the machine does not have the file, or does not own it.
    pub fn hardware_fact(&self, absolute: &str) -> String {
        let text = self.has_hardware.then(|| fs::read_to_string(self.path(absolute)).ok()).flatten();
        text.unwrap_or_default().trim().to_owned()
    }

    pub fn dmi(&self, key: &str) -> String {
        self.hardware_fact(&format!("/sys/class/dmi/id/{key}"))
    }
}
