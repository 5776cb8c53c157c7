//! Removes the rules that kube-proxy leaves behind. They would send a Service's traffic to pods that are long gone.

use std::process::Command;

use anyhow::Result;
use fs_err as fs;
use kimg_model::formats::node::KubeProxy;

use super::stamp::Lifetime;
use crate::system::{command, files, network};

const STAMP: &str = "kube-proxy-rules-removed";
/// The chains through which packets reach kube-proxy's rules in its iptables mode.
const IPTABLES_CHAINS: [&str; 3] = ["KUBE-SERVICES", "KUBE-EXTERNAL-SERVICES", "KUBE-PROXY-FIREWALL"];

/// If kube-proxy is left out, removes its rules once it has ended. That happens only once, so that a user may run a
/// kube-proxy of their own afterwards.
pub fn remove_if_left_out(kube_proxy: &KubeProxy) -> Result<()> {
    let stamp = Lifetime::Boot.path(STAMP);
    if *kube_proxy != KubeProxy::LeftOut {
        return Ok(files::if_present(fs::remove_file(stamp)).map(drop)?);
    }
    if stamp.exists() || is_running()? {
        return Ok(());
    }
    let chains = command::run(Command::new("nft").args(["list", "chains"]))?;
    network::load_rules(&removal(&chains))?;
    files::write(stamp, "", files::PRIVATE).map(drop)
}

fn is_running() -> Result<bool> {
    let mut names = fs::read_dir("/proc")?.flatten().filter_map(|process| fs::read(process.path().join("comm")).ok());
    Ok(names.any(|name| name == b"kube-proxy\n"))
}

/// Returns the commands for `nft --file`, given the output of `nft list chains`.
fn removal(chains: &str) -> String {
    let (mut table, mut commands) = (String::new(), String::new());
    for line in chains.lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            ["table", family, "kube-proxy", ..] => commands += &format!("delete table {family} kube-proxy\n"),
            ["table", family, name, ..] => table = format!("{family} {name}"),
            ["chain", name, ..] if IPTABLES_CHAINS.contains(&name) => {
                commands += &format!("flush chain {table} {name}\n")
            }
            _ => {}
        }
    }
    commands
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn only_kube_proxys_rules_are_removed() {
        let chains = "table ip kimg {\n\tchain input {\n\t}\n}\ntable ip6 kube-proxy {\n\tchain services {\n\t}\n}\n\
                      table ip nat {\n\tchain KUBE-KUBELET-CANARY {\n\t}\n\tchain KUBE-SERVICES {\n\t}\n}\n";
        assert_eq!(removal(chains), "delete table ip6 kube-proxy\nflush chain ip nat KUBE-SERVICES\n");
    }
}
