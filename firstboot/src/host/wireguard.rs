//! The WireGuard device and key of `pod-encryption`. The key is made here, and only its public half leaves the node.

use std::{collections::BTreeSet, process::Command};

use anyhow::Result;
use fs_err as fs;
use ipnet::Ipv4Net;
use kimg_model::{
    decisions::plan::{Mesh, WIREGUARD_DEVICE, wireguard_commands},
    values::{
        digest::Digest,
        problem::{Code, Problem},
        secret::Secret,
        wireguard::{Encryption, PublicKey},
    },
};

use crate::{
    state::paths::{POD_ENCRYPTION, WIREGUARD_COMMANDS, WIREGUARD_KEY},
    system::{command, files, network},
};

pub struct WireGuard {
    private_key: Secret,
    pub public_key: PublicKey,
    /// The digest of the device's configuration. Loading one again would drop packets for a moment.
    loaded: Option<Digest>,
}

/// Returns the node's state, once its device is ready for other nodes.
pub fn state() -> Option<Encryption> {
    files::read_json(POD_ENCRYPTION).ok().flatten()
}

pub fn save_state(state: Encryption) -> Result<()> {
    files::write(POD_ENCRYPTION, serde_json::to_vec(&state)?, files::PUBLIC).map(drop)
}

/// Removes the device, the state and the key.
pub fn remove() -> Result<()> {
    network::delete_device(WIREGUARD_DEVICE)?;
    [POD_ENCRYPTION, WIREGUARD_KEY]
        .into_iter()
        .try_for_each(|file| files::if_present(fs::remove_file(file)).map(drop))?;
    Ok(())
}

fn wg(arguments: &[&str], input: &str) -> Result<String> {
    command::run_with_input(Command::new("wg").args(arguments), input)
}

impl WireGuard {
    /// Reads the node's key. A missing or damaged one is made anew.
    pub fn open() -> Result<Self> {
        let with_key = |text: String| {
            let public_key = wg(&["pubkey"], &text)?.trim().parse().map_err(anyhow::Error::msg)?;
            anyhow::Ok(Self { private_key: Secret::new(text.trim()), public_key, loaded: None })
        };
        with_key(files::read_text(WIREGUARD_KEY)?.unwrap_or_default()).or_else(|_| {
            let remedy = "Run `kimg lock`, which adds the package wireguard-tools, then build and upgrade";
            let made = with_key(wg(&["genkey"], "").map_err(|error| unavailable(&error, remedy))?)?;
            files::write(WIREGUARD_KEY, made.private_key.expose(), files::PRIVATE).map(|_| made)
        })
    }

    /// Makes the device unless it is there, and returns whether it did.
    pub fn make_device(&mut self, own: Ipv4Net) -> Result<bool> {
        let is_new = network::make_device(WIREGUARD_DEVICE, &wireguard_commands(own), WIREGUARD_COMMANDS)
            .map_err(|error| unavailable(&error, "A container node needs WireGuard in its host's kernel"))?;
        self.loaded.take_if(|_| is_new);
        Ok(is_new)
    }

    pub fn set_peers(&mut self, mesh: &Mesh) -> Result<()> {
        let config = mesh.wireguard_config(&self.private_key);
        let digest = Some(Digest::of(config.expose()));
        if self.loaded.take() != digest {
            wg(&["syncconf", WIREGUARD_DEVICE, "/dev/stdin"], config.expose())?;
        }
        self.loaded = digest;
        Ok(())
    }

    /// Returns the keys of the nodes with which a handshake has succeeded.
    pub fn greeted(&self) -> Result<BTreeSet<PublicKey>> {
        let lines = wg(&["show", WIREGUARD_DEVICE, "latest-handshakes"], "")?;
        let greeted = lines.lines().filter_map(|line| line.split_once('\t')).filter(|(_, time)| *time != "0");
        Ok(greeted.filter_map(|(key, _)| key.parse().ok()).collect())
    }
}

fn unavailable(error: &anyhow::Error, remedy: &str) -> Problem {
    Problem::new(Code::SettingsRefused, format!("`pod-encryption` cannot use WireGuard: {error:#}"), remedy)
}
