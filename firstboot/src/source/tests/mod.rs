//! What the tests of the data sources share: a machine in a temporary folder, and a server on loopback.

mod choosing;
mod platforms;

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    sync::{Arc, Mutex, mpsc},
};

use fs_err as fs;
use kimg_model::{
    api::status::NodeStatus,
    decisions::cluster::IssuedCredentials,
    formats::{cluster_file::ClusterFile, pki::ClusterKeys},
    values::digest::Digest,
};
use serde_json::json;
use tempfile::TempDir;

use super::{firmware::SERIAL, *};
use crate::{
    system::{files, threads},
    testing::TestNode,
};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
const USER_DATA: &str = "#cloud-config\nruncmd: [x]\n";
const USER_DATA_BASE64: &str = "I2Nsb3VkLWNvbmZpZwpydW5jbWQ6IFt4XQo=";
const FOLDERS_USER_DATA: &str = "/var/lib/cloud/seed/nocloud/user-data";
const NOT_FOLLOWED: &str = "#cloud-config\nmounts: [[ephemeral0, /mnt]]\n";

fn machine(contents: &[(&str, &str)]) -> (Machine, TempDir) {
    let folder = TempDir::new().unwrap();
    let machine = Machine { root: folder.path().into(), ..TestNode::new().machine.clone() };
    for (path, content) in contents {
        files::write(machine.path(path), content, 0o755).unwrap();
    }
    (machine, folder)
}

/// Starts an HTTP server that passes each request to `answer`. Returns the base URL.
fn serve(mut answer: impl FnMut(&str) -> (u16, String) + Send + 'static) -> String {
    kimg_model::formats::pki::tls_provider().install_default().ok();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    threads::start(Box::new(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head = Vec::from_iter((&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let sent = std::io::read_to_string(reader.take(length.unwrap_or(0))).unwrap();
            let (status, body) = answer(&(head.join("\n") + &sent));
            write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    }));
    url
}

fn pages(pages: &[(&str, &str)]) -> impl Fn(&str) -> (u16, String) + Send + use<> {
    let pages: Vec<_> = pages.iter().map(|(path, body)| (format!("GET {path} "), body.to_string())).collect();
    move |head| {
        pages
            .iter()
            .find(|(start, _)| head.starts_with(start))
            .map_or((404, String::new()), |(_, body)| (200, body.clone()))
    }
}

fn look(machine: &Machine) -> Result<Option<Seed>> {
    Ok(find(machine, &|_| Ok(()))?.map(parse).transpose()?.map(|(_, seed)| seed))
}

fn from_service(platform: &str, url: &str) -> Result<Option<Seed>> {
    look(&machine(&[("/proc/cmdline", &format!("ro ds={platform};s={url} quiet"))]).0)
}

/// Returns the instance id, host name, number of keys, and whether the user-data arrived.
fn brief(seed: Result<Option<Seed>>) -> String {
    let seed = seed.unwrap().unwrap();
    let name = seed.hostname.map(|name| name.to_string()).unwrap_or_default();
    format!(
        "{} {name} {} {}",
        seed.instance_id,
        seed.config.accounts.users[0].ssh_keys.len(),
        seed.config.runcmd.is_some()
    )
}

fn code(outcome: Result<Option<Seed>>) -> String {
    outcome.unwrap_err().downcast::<Problem>().unwrap().code.to_string()
}

fn agent_on(machine: &Machine) -> Supervisor {
    let progress = Progress::new(NodeStatus::default(), machine.path("/status.json"), machine.clock.clone());
    Supervisor::new(machine.clone(), progress, TestNode::new().children, Arc::new(|| ()))
}

fn any_node(_: &NodeConfig) -> Result<()> {
    Ok(())
}
