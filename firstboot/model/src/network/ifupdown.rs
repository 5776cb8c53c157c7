//! Debian's `interfaces` format, as far as Proxmox's ConfigDrive and old NoCloud seeds use it.

use serde_json::{Value, json};

use crate::yaml::Warnings;

pub fn recognises(text: &str) -> bool {
    text.lines().any(|line| line.trim_start().starts_with("iface "))
}

/// Rewrites the text as version 1, whose reader then checks the values.
pub fn to_v1(text: &str, warnings: &Warnings) -> String {
    let mut stanzas: Vec<(Value, Value)> = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let words: Vec<_> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        match (&words[..], stanzas.last_mut()) {
            ([] | ["auto" | "allow-hotplug" | "network" | "broadcast", ..], _) => {}
            (["iface", name, family, method], _) => {
                let kind = if *method == "loopback" { "loopback" } else { "physical" };
                let method = match (*family, *method) {
                    ("inet6", "dhcp") => "dhcp6",
                    ("inet6", "auto") => "ipv6_slaac",
                    (_, method) => method,
                };
                stanzas.push((json!({"type": kind, "name": name}), json!({"type": method})));
            }
            (["hwaddress", .., mac], Some((interface, _))) => interface["mac_address"] = json!(mac),
            (["mtu", mtu], Some((interface, _))) => interface["mtu"] = json!(mtu),
            ([key @ ("address" | "netmask" | "gateway" | "metric"), value], Some((_, subnet))) => {
                subnet[*key] = json!(value)
            }
            (
                [key @ ("dns-nameservers" | "dns_nameservers" | "dns-search" | "dns_search"), values @ ..],
                Some((_, subnet)),
            ) => {
                subnet[*key] = json!(values);
            }
            _ => warnings.add(format_args!("line {} of the ifupdown network configuration is ignored", index + 1)),
        }
    }
    let mut config: Vec<Value> = Vec::new();
    for (mut interface, subnet) in stanzas {
        // Each address family has a stanza of its own.
        let known = config.iter_mut().find(|known| known["name"] == interface["name"]);
        match known {
            Some(known) => {
                crate::node::merge_json(known, &interface);
                known["subnets"].as_array_mut().into_iter().for_each(|subnets| subnets.push(subnet.clone()));
            }
            None => {
                interface["subnets"] = json!([subnet]);
                config.push(interface);
            }
        }
    }
    json!({"version": 1, "config": config}).to_string()
}
