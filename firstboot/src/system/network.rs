//! Gives the kernel rules, routes, network devices and socket options.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    os::fd::AsFd,
    path::Path,
    process::Command,
    time::Duration,
};

use anyhow::Result;
use ipnet::IpNet;
use kimg_model::decisions::plan::Interface;
use socket2::{SockRef, TcpKeepalive};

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

/// What the kernel was last given, so that a change to one node of many runs only the commands for that one.
#[derive(Default)]
pub struct Applied {
    rules: String,
    commands: BTreeMap<&'static str, String>,
}

impl Applied {
    pub fn load_rules(&mut self, rules: String) -> Result<()> {
        if self.rules != rules {
            load_rules(&rules)?;
            self.rules = rules;
        }
        Ok(())
    }

    /// Runs the commands that the last batch for this `purpose` did not have.
    pub fn batch(&mut self, purpose: &'static str, program: &str, commands: &str) -> Result<()> {
        batch(program, &new_lines(&self.commands.remove(purpose).unwrap_or_default(), commands))?;
        self.commands.insert(purpose, commands.to_owned());
        Ok(())
    }

    pub fn forget_commands(&mut self) {
        self.commands.clear();
    }
}

fn new_lines(before: &str, now: &str) -> String {
    let before = BTreeSet::from_iter(before.lines());
    now.lines().filter(|line| !before.contains(line)).flat_map(|line| [line, "\n"]).collect()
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

/// Has the kernel end an idle connection within a minute once its peer has vanished. A listener's connections inherit this.
pub fn probe_while_idle(socket: &impl AsFd) -> io::Result<()> {
    // The first probe comes later than a long poll's answer, so a live node gets none.
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(20)).with_interval(Duration::from_secs(5));
    SockRef::from(socket).set_tcp_keepalive(&probes.with_retries(8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_commands_that_the_last_batch_lacked_are_run_and_in_their_order() {
        assert_eq!(new_lines("mtu\nroute a\nroute b\n", "mtu\ndelete a\nroute b\nadd c\n"), "delete a\nadd c\n");
    }
}
