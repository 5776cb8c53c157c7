//! The network of an installer that iPXE has started: the seed's settings, or DHCP on the card that iPXE used.

use std::{
    path::Path,
    process::{Child, Command},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_model::{
    cloud_init::{
        network::{Device, Network, Nic},
        seed::{Seed, SeedFiles},
    },
    values::mac::Mac,
};
use serde_json::json;

use crate::{
    source,
    system::{command::run, files, progress::Progress, random},
};

/// Where `boot.ipxe` puts the seed's file.
const FROM_IPXE: &str = "/network-config";
const FOLDER: &str = "/run/systemd/network";
/// How long one way is tried. A switch may take most of this to open a port.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Uplink {
    boot_card: Mac,
    /// The web server may be on a network that the node's own settings do not reach.
    prefers_dhcp: bool,
    running: Option<(Network, Child, Instant)>,
}

impl Uplink {
    /// Returns `None` unless the kernel's command line names iPXE's card, as `BOOTIF=01-MAC`.
    pub fn named_by(command_line: &str) -> Option<Self> {
        let card = command_line.split_whitespace().find_map(|word| word.strip_prefix("BOOTIF=01-"))?;
        Some(Self { boot_card: card.parse().ok()?, prefers_dhcp: false, running: None })
    }

    pub fn bring_up(&mut self, progress: &Progress) -> Result<()> {
        let of_seed = if self.prefers_dhcp { None } else { self.of_seed()? };
        let how = if of_seed.is_some() { "the seed's network settings" } else { "DHCP" };
        let dhcp = json!({ "version": 2, "ethernets": { "boot": { "match": { "macaddress": self.boot_card }, "dhcp4": true } } });
        let wanted = of_seed.or(parse(dhcp.to_string().into())?).unwrap_or_default();
        if self
            .running
            .as_mut()
            .is_none_or(|(network, daemon, _)| *network != wanted || !matches!(daemon.try_wait(), Ok(None)))
        {
            progress.note(&format!("using {how}"));
            self.stop()?;
            self.running = Some((wanted.clone(), start(&wanted)?, Instant::now()));
        }
        Ok(())
    }

    /// Gives this program the name servers that systemd-networkd has learnt so far.
    pub fn use_name_servers(&self) -> Result<()> {
        let state = files::read_text("/run/systemd/netif/state")?.unwrap_or_default();
        let value = |key| state.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
        let servers = String::from_iter(value("DNS=").split_whitespace().map(|it| format!("nameserver {it}\n")));
        files::write("/etc/resolv.conf", format!("search {}\n{servers}", value("DOMAINS=")), files::PUBLIC).map(drop)
    }

    /// Makes the next attempt go the other way, once this one has had its time.
    pub fn note_unreachable(&mut self, progress: &Progress) {
        let Some((.., since)) = self.running.as_mut().filter(|(.., since)| since.elapsed() > PATIENCE) else { return };
        (self.prefers_dhcp, *since) = (!self.prefers_dhcp, Instant::now());
        let cards = fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
        let mut addresses = cards.filter_map(|card| fs::read_to_string(card.path().join("address")).ok());
        if self.running.as_ref().is_some_and(|(network, ..)| network.interfaces.len() == 1)
            && !addresses.any(|address| address.trim().parse() == Ok(self.boot_card))
        {
            progress.warn(&format!(
                "no network card has the address {}; its driver or firmware may be missing",
                self.boot_card
            ));
        }
    }

    fn of_seed(&self) -> Result<Option<Network>> {
        let network = match source::installer::read(None)? {
            Some(attached) => Seed::parse(&attached)?.network,
            None => parse(files::if_present(fs::read(FROM_IPXE))?.unwrap_or_default())?,
        };
        let Some(mut network) = network.filter(|network| !network.interfaces.is_empty()) else { return Ok(None) };
        let boot_card = Nic { name: String::new(), mac: self.boot_card, driver: String::new(), is_virtual: false };
        if let Some(index) = network.interfaces.iter().position(|entry| entry.needs_one_card()) {
            network.pin(index, &boot_card);
        }
        Ok(Some(network))
    }

    fn stop(&mut self) -> Result<()> {
        let Some((network, mut daemon, _)) = self.running.take() else { return Ok(()) };
        daemon.kill().and_then(|()| daemon.wait())?;
        let ip = |arguments: &[&str]| run(Command::new("/usr/bin/busybox").arg("ip").args(arguments)).ok();
        for interface in &network.interfaces {
            if let Device::Bond { name, .. }
            | Device::Bridge { name, .. }
            | Device::Vlan { name, .. }
            | Device::Vrf { name, .. } = &interface.device
            {
                ip(&["link", "delete", name.as_str()]);
            }
        }
        for card in fs::read_dir("/sys/class/net")?.flatten().map(|card| card.file_name().display().to_string()) {
            ip(&["-4", "address", "flush", "dev", &card]);
        }
        Ok(fs::remove_dir_all(FOLDER)?)
    }
}

fn parse(network_config: Vec<u8>) -> Result<Option<Network>> {
    Ok(Seed::parse(&SeedFiles { network_config, ..SeedFiles::default() })?.network)
}

fn start(network: &Network) -> Result<Child> {
    // systemd-networkd reads these as a user of its own, and derives addresses and client ids from the machine id.
    fs::create_dir_all(FOLDER)?;
    files::write("/etc/machine-id", hex::encode(random::bytes::<16>()?) + "\n", files::PUBLIC)?;
    for (name, text) in network.render(&[]) {
        files::write(Path::new(FOLDER).join(name), text, files::PUBLIC)?;
    }
    let mut daemon = Command::new("/usr/lib/systemd/systemd-networkd");
    daemon.env("SYSTEMD_LOG_LEVEL", "err").spawn().context("cannot start systemd-networkd")
}
