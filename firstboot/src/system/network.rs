//! Gives the kernel rules, routes and network devices.

use std::{path::Path, process::Command};

use anyhow::Result;
use ipnet::IpNet;
use kimg_model::decisions::plan::Interface;

use super::{command, files};

/// Loads nftables rules in one transaction.
pub fn load_rules(rules: &str) -> Result<()> {
    command::run_with_input(Command::new("nft").args(["--file", "-"]), rules).map(drop)
}

/// Runs commands of `ip` or `bridge`, one on each line.
pub fn batch(program: &str, commands: &str) -> Result<()> {
    if !commands.is_empty() {
        command::run_with_input(Command::new(program).args(["-batch", "-"]), commands)?;
    }
    Ok(())
}

pub fn has_device(name: &str) -> bool {
    Path::new("/sys/class/net").join(name).exists()
}

pub fn delete_device(name: &str) -> Result<()> {
    if has_device(name) { batch("ip", &format!("link delete {name}\n")) } else { Ok(()) }
}

/// Makes a device with these commands of `ip`, unless the file `record` shows that it has been. Returns whether it did.
pub fn make_device(name: &str, commands: &str, record: &str) -> Result<bool> {
    if has_device(name) && files::read_text(record)?.as_deref() == Some(commands) {
        return Ok(false);
    }
    delete_device(name)?;
    batch("ip", commands)?;
    files::write(record, commands, files::PUBLIC).map(|_| true)
}

pub fn local_interfaces() -> Result<Vec<Interface>> {
    let ipv4 = |entry: nix::ifaddrs::InterfaceAddress| {
        let (address, mask) = (entry.address?.as_sockaddr_in()?.ip(), entry.netmask?.as_sockaddr_in()?.ip());
        Some(Interface { name: entry.interface_name, address: IpNet::with_netmask(address.into(), mask.into()).ok()? })
    };
    Ok(nix::ifaddrs::getifaddrs()?.filter_map(ipv4).collect())
}
