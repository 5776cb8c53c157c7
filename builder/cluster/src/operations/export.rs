//! `kimg cluster export`: the folder as a tar, encrypted by age. Nothing unencrypted touches a disk.

use std::{
    collections::BTreeSet,
    io::{IsTerminal, Write},
    path::{Path, PathBuf},
    process::Stdio,
    thread,
};

use anyhow::{Context, Result, ensure};
use kimg_base::{
    atomic,
    destination::{Destination, keep_beside},
    documents::{listed, read_text},
    hashing::Pin,
    note, warning,
};
use kimg_model::values::digest::Digest;
use serde::{Deserialize, Serialize};

use crate::{
    folder::{self, Folder},
    offsite::age::AGE,
    seeds::{guestinfo, vagrant},
};

const AGE_START: &[u8] = b"age-encryption.org/";
pub(super) const RECORD: &str = "exports.json";
/// The files that are exported. Local nodes' disks and etcd's snapshots are left out, because they have gigabytes.
const CONTENTS: [&str; 10] = [
    folder::files::IGNORE,
    folder::files::KEYS,
    folder::files::STATE,
    folder::pins::FOLDER,
    "kubeconfig",
    "seeds",
    "netboot",
    guestinfo::FOLDER,
    vagrant::FOLDER,
    vagrant::VAGRANTFILE,
];

/// The exports of this folder, which a later one may replace.
#[derive(Default, Serialize, Deserialize)]
struct Written {
    digests: BTreeSet<Digest>,
}

/// Encrypts for `recipients` and the keys in `recipient_files`. If there are none, age asks for a passphrase.
pub fn run(folder: &Folder, file: &Path, mut recipients: Vec<String>, recipient_files: &[PathBuf]) -> Result<()> {
    folder.cluster()?;
    let destination = Destination::new(file)?;
    destination.check_is("an export", |start| start.starts_with(AGE_START))?;
    for path in recipient_files {
        let before = recipients.len();
        recipients.extend(listed(&read_text(path, 1 << 20)?));
        ensure!(recipients.len() > before, "{} contains no public key", path.display());
    }
    // age would quote a private key in its error message.
    ensure!(
        !recipients.iter().any(|key| key.contains("AGE-SECRET-KEY") || key.contains("PRIVATE KEY")),
        "that is a private key; give its public one, which `age-keygen -y` prints and SSH keeps in the `.pub` file"
    );
    let mut age = AGE.command()?;
    age.args(recipients.iter().map(|key| format!("--recipient={key}")));
    if recipients.is_empty() {
        ensure!(std::io::stderr().is_terminal(), "there is no terminal to ask for a passphrase on; give --recipient");
        age.arg("--passphrase");
    }

    let archive = pack(folder)?;
    let mut child = age.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start age")?;
    let mut input = child.stdin.take().context("no pipe")?;
    let feeder = thread::spawn(move || input.write_all(&archive));
    let output = child.wait_with_output()?;
    ensure!(output.status.success() && matches!(feeder.join(), Ok(Ok(()))), "age failed, and nothing was written");
    save(folder, &destination, &output.stdout)?;
    let file = file.display();
    note!("wrote {file}; `mkdir -m 700 .kimg && age --decrypt [-i KEY] {file} | tar -x -C .kimg` brings it back");
    Ok(())
}

/// Keeps an existing file unless this folder wrote it. An encrypted file does not show which cluster it is from, and
/// may be the only copy of another's keys.
fn save(folder: &Folder, destination: &Destination, export: &[u8]) -> Result<()> {
    let (path, record) = (&destination.path, folder.path().join(RECORD));
    let mut written: Written = folder::read_json(&record)?.unwrap_or_default();
    if destination.existing_file()?.is_some() && !written.digests.contains(&Pin::of_file(path)?.digest) {
        let kept = keep_beside(path, "other")?;
        warning!("this folder has no record of writing {}, which is now {}", path.display(), kept.display());
    }
    written.digests.insert(Digest::of(export));
    folder::write_json(&record, &written)?;
    atomic::write(path, export, atomic::PRIVATE)
}

fn pack(folder: &Folder) -> Result<Vec<u8>> {
    let _lock = folder.open_for_writing()?;
    let mut archive = tar::Builder::new(Vec::new());
    for name in CONTENTS {
        let path = folder.path().join(name);
        let packed = match path.is_dir() {
            true => archive.append_dir_all(name, &path),
            false if path.exists() => archive.append_path_with_name(&path, name),
            false => Ok(()),
        };
        packed.with_context(|| format!("cannot read {}", path.display()))?;
    }
    Ok(archive.into_inner()?)
}
