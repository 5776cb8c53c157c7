//! Makes and uses the keys that the snapshots in S3 are encrypted to.

use std::{io::Write, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use kimg_base::{
    hashing, note,
    program::{self, Program},
};
use kimg_model::{
    formats::{
        cluster_file::ClusterFile,
        pki::{ClusterKeys, SnapshotKey},
    },
    values::secret::Secret,
};

pub const AGE: Program = Program { name: "age", package: "age" };
const AGE_KEYGEN: Program = Program { name: "age-keygen", package: "age" };

/// Adds the first key, once the cluster file names a store.
pub fn ensure_key(keys: &mut ClusterKeys, cluster: &ClusterFile) -> Result<()> {
    if cluster.snapshots.s3.is_some() && keys.snapshot_keys.is_empty() { add_key(keys) } else { Ok(()) }
}

/// Adds the key for the snapshots from now on. The earlier ones stay, because their snapshots do.
pub fn add_key(keys: &mut ClusterKeys) -> Result<()> {
    let printed = program::run(&mut AGE_KEYGEN.command()?)?;
    let word =
        |start| printed.split_whitespace().find(|word| word.starts_with(start)).context("age-keygen printed no key");
    keys.snapshot_keys
        .push(SnapshotKey { recipient: word("age1")?.to_owned(), identity: Secret::new(word("AGE-SECRET-KEY-")?) });
    note!("only this folder will have the key to the snapshots in S3: afterwards, keep a new `kimg cluster export`");
    Ok(())
}

/// The keys go through a pipe, so that they reach no other file.
pub fn decrypt(file: &Path, keys: &[SnapshotKey], into: &mut dyn Write) -> Result<()> {
    let mut age = AGE.command()?;
    age.args(["--decrypt", "--identity=-"])
        .arg(file)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = age.spawn().context("cannot start age")?;
    let identities = String::from_iter(keys.iter().flat_map(|key| [key.identity.expose(), "\n"]));
    child.stdin.take().context("no pipe")?.write_all(identities.as_bytes())?;
    let copied = hashing::copy(child.stdout.take().context("no pipe")?, into);
    let output = child.wait_with_output()?;
    copied?;
    ensure!(
        output.status.success(),
        "it is damaged, or only a later copy of this folder has its key ({})",
        String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default()
    );
    Ok(())
}
