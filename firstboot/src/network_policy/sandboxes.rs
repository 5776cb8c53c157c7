//! The records of the pods that have passed the gate. They outlast the agent, and like the pods they end at a reboot.

use std::{net::IpAddr, path::PathBuf};

use anyhow::Result;
use fs_err as fs;
use kimg_model::{api::network_policy::Sandbox, values::digest::Digest};

use crate::system::{files, machine::Machine};

/// A file for each pod, which is named after its address and contains its [`Record`].
const FOLDER: &str = "/run/kimg/sandboxes";

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Record {
    /// The digest of the runtime's names for the sandbox and its interface, which are all that a `DEL` is sure to have.
    pub attachment: Digest,
    pub sandbox: Sandbox,
}

/// Stores a record, in place of any that a dead pod has left for the same address.
pub fn add(machine: &Machine, record: &Record) -> Result<()> {
    let path = machine.path(FOLDER).join(record.sandbox.address.to_string());
    files::write(path, serde_json::to_vec(record)?, files::PRIVATE).map(drop)
}

pub fn remove(machine: &Machine, attachment: Digest) -> Result<()> {
    for (path, _) in records(machine)?.into_iter().filter(|(_, record)| record.attachment == attachment) {
        files::if_present(fs::remove_file(path))?;
    }
    Ok(())
}

/// Returns the pod that has this address.
pub fn at(machine: &Machine, address: IpAddr) -> Option<Sandbox> {
    Some(files::read_json::<Record>(machine.path(FOLDER).join(address.to_string())).ok()??.sandbox)
}

pub fn all(machine: &Machine) -> Result<Vec<Sandbox>> {
    Ok(records(machine)?.into_iter().map(|(_, record)| record.sandbox).collect())
}

/// Returns the records in the order of their files' names. One that cannot be read is left out, which closes its pod.
fn records(machine: &Machine) -> Result<Vec<(PathBuf, Record)>> {
    let mut paths = Vec::new();
    for entry in files::if_present(fs::read_dir(machine.path(FOLDER)))?.into_iter().flatten() {
        paths.push(entry?.path());
    }
    paths.sort();
    let read = |path: PathBuf| {
        let record: Record = files::read_json(&path).ok()??;
        // A killed agent may have left a draft under another name.
        path.ends_with(record.sandbox.address.to_string()).then_some((path, record))
    };
    Ok(paths.into_iter().filter_map(read).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::TestNode;

    #[test]
    fn a_late_removal_of_a_dead_pod_leaves_the_pod_that_has_its_address_now() {
        let node = TestNode::new();
        let machine = &node.machine;
        let record = |name: &str, address: &str| {
            let sandbox = json!({ "namespace": "a", "name": name, "uid": "1", "address": address, "port": "veth1" });
            Record { attachment: Digest::of(name), sandbox: serde_json::from_value(sandbox).unwrap() }
        };
        let names = || Vec::from_iter(all(machine).unwrap().into_iter().map(|sandbox| sandbox.name));
        for (name, address) in [("dead", "10.244.0.2"), ("other", "10.244.0.3"), ("new", "10.244.0.2")] {
            add(machine, &record(name, address)).unwrap();
        }
        fs::copy(machine.path(FOLDER).join("10.244.0.3"), machine.path(FOLDER).join(".tmp1")).unwrap();
        fs::write(machine.path(FOLDER).join("10.244.0.4"), "{").unwrap();
        remove(machine, Digest::of("dead")).unwrap();
        assert_eq!(names(), ["new", "other"]);
        remove(machine, Digest::of("new")).unwrap();
        assert_eq!(names(), ["other"]);
    }
}
