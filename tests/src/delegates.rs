//! Credential folders, which have no lab of their own.

use std::process::Command;

use crate::{command::Run, lab::Lab, paths::binaries};

impl Lab {
    /// Writes the credential folder `NAME.kimg`.
    #[track_caller]
    pub fn delegate(&self, name: &str, role: &str) {
        self.kimg(&format!("cluster credential {name} --role {role}")).succeeds();
    }

    /// Returns a `kimg` command that uses another folder than the lab's, on the lab's network.
    pub fn kimg_with(&self, folder: &str, arguments: &str) -> Command {
        let mut command = self.on_network(&binaries().join("kimg").to_string_lossy());
        let mut words = arguments.split_whitespace();
        command.args(words.next()).args(["--dir", folder]).args(words);
        command
    }
}
