//! Collects a node's diagnostics in one archive that is safe to share.
//!
//! Only the items listed here are included, so no key file, seed or kubeconfig is. Secrets in logs are redacted.

use std::{
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use fs_err as fs;
use kimg_model::{cloud_init::network::Network, formats::image};

use super::{
    pod_logs::ContainerLogs,
    redaction::{self, SYSTEM_UNITS},
};
use crate::{
    state::paths::STATUS_FILE,
    system::{
        files::{self, readable_entries},
        machine::Machine,
    },
};

const MAX_BYTES: u64 = 1 << 20;
const FILES: [&str; 5] = [STATUS_FILE, image::DESCRIPTION_PATH, "/proc/meminfo", "/proc/loadavg", "/etc/resolv.conf"];
const NETWORK_FILES: &str = "/etc/systemd/network";
const COMMANDS: [(&str, &str); 7] = [
    ("addresses", "ip -details address"),
    ("routes", "ip route show table all"),
    ("listeners", "ss --listening --tcp --udp --numeric --processes"),
    ("firewall", "nft list ruleset"),
    ("disks", "df --human-readable --local"),
    ("units", "systemctl list-units --type=service --all --no-pager"),
    ("kernel", "journalctl --dmesg --lines=2000 --no-pager"),
];

/// Returns the archive, as a gzipped tar file.
pub fn archive(machine: &Machine) -> Result<Vec<u8>> {
    let redactor = redaction::redactor(machine);
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    let mut add = |name: &str, content: Result<Vec<u8>>| {
        // If an item cannot be read, store the error in its place.
        let text =
            content.map_or_else(|error| format!("{error:#}\n"), |bytes| String::from_utf8_lossy(&bytes).into_owned());
        let text = redactor.clean(&text);
        let mut header = tar::Header::new_gnu();
        header.set_mode(files::PRIVATE);
        header.set_size(text.len() as u64);
        header.set_mtime(time::OffsetDateTime::now_utc().unix_timestamp().unsigned_abs());
        archive.append_data(&mut header, Path::new("kimg-support").join(name.trim_start_matches('/')), text.as_bytes())
    };
    for (name, line) in COMMANDS {
        add(&format!("{name}.txt"), output(line))?;
    }
    for unit in SYSTEM_UNITS {
        add(&format!("journal/{unit}.log"), output(&format!("journalctl --unit={unit} --lines=3000 --no-pager")))?;
    }
    for path in FILES
        .iter()
        .map(PathBuf::from)
        .chain(readable_entries(NETWORK_FILES).into_iter().filter(|path| is_generated(path)))
        .chain(ContainerLogs::all(machine).iter().filter(|it| redaction::is_system(it)).flat_map(ContainerLogs::files))
    {
        add(&path.to_string_lossy(), tail(&path))?;
    }

    Ok(archive.into_inner()?.finish()?)
}

/// Returns the end of a file, from the start of a line, because a partial secret would not be redacted.
fn tail(path: &Path) -> Result<Vec<u8>> {
    let (mut file, mut bytes) = (fs::File::open(path)?, Vec::new());
    let skipped = file.metadata()?.len().saturating_sub(MAX_BYTES);
    file.seek(SeekFrom::Start(skipped))?;
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    let start = bytes.iter().position(|byte| *byte == b'\n').filter(|_| skipped > 0).map_or(0, |end| end + 1);
    Ok(bytes.split_off(start))
}

fn output(line: &str) -> Result<Vec<u8>> {
    let output = Command::new("timeout")
        .arg("60")
        .args(line.split(' '))
        .output()
        .with_context(|| format!("cannot run {line}"))?;
    Ok([output.stdout, output.stderr].concat())
}

/// Whether kimg wrote this network file. Users' files are left out, since they may contain keys, as for WireGuard.
fn is_generated(path: &Path) -> bool {
    path.to_string_lossy().contains(Network::FILE_PREFIX)
}
