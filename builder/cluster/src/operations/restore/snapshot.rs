//! Checks a snapshot before it is sent to a node.

use std::{
    fs::File,
    io::{self, Seek, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use kimg_base::hashing;
use kimg_model::formats::{pki::ClusterKeys, snapshot::VerifyingWriter};
use memchr::memmem;

use crate::{
    folder::Folder,
    operations::{rotate::secrets::stored_prefix, snapshots::Stored},
};

/// Every Kubernetes cluster has this ConfigMap, which contains its CA's certificate unencrypted.
const CA_OBJECT: &str = "/registry/configmaps/kube-system/kube-root-ca.crt";

/// Opens a snapshot. It fails if the file is incomplete, or has Secrets that `keys` cannot read.
pub fn open(path: &Path, keys: &ClusterKeys) -> Result<File> {
    let mut file = fs_err::File::open(path)?.into_file();
    check(&file, &keys.all_kubernetes_cas(), &later_keys(keys))
        .with_context(|| format!("cannot restore {}", path.display()))?;
    file.rewind().with_context(|| format!("{} must be a plain file", path.display()))?;
    Ok(file)
}

/// Like [`open`], for a scheduled snapshot.
pub fn fetch(folder: &Folder, stored: &Stored, keys: &ClusterKeys) -> Result<File> {
    let mut file = tempfile::tempfile().context("cannot store the snapshot in TMPDIR")?;
    let fetched = stored.fetch(folder, &mut file).and_then(|()| Ok(file.rewind()?));
    fetched
        .and_then(|()| check(&file, &keys.all_kubernetes_cas(), &later_keys(keys)))
        .with_context(|| format!("cannot restore {stored}"))?;
    Ok(file)
}

/// Returns how a Secret starts that has a key from one of the next rotations.
fn later_keys(keys: &ClusterKeys) -> Vec<String> {
    keys.control_plane.later_secrets_key_names().take(24).map(|name| stored_prefix(&name)).collect()
}

fn check(snapshot: impl io::Read, kubernetes_cas: &[String], later_keys: &[String]) -> Result<()> {
    // The last whole line is part of the signature, which no other certificate shares.
    let signatures = kubernetes_cas.iter().map(|ca| ca.lines().rfind(|line| line.len() == 64));
    let signatures = signatures.collect::<Option<_>>().context("the folder's CA is damaged")?;
    let mut checking = VerifyingWriter::new(Search::new(
        vec![CA_OBJECT],
        Search::new(signatures, Search::new(later_keys.iter().map(String::as_str).collect(), io::sink())),
    ));
    hashing::copy(snapshot, &mut checking)?;
    let any_ca = checking.finish()?;
    ensure!(
        any_ca.next.is_found || !any_ca.is_found,
        "it is from another cluster, whose Secrets this folder's keys cannot read; name that cluster's folder with --dir, \
         or a copy of it from after its last rotation"
    );
    ensure!(
        !any_ca.next.next.is_found,
        "it is from after a rotation that this folder does not know; use the newest copy of the folder"
    );
    Ok(())
}

/// A writer that looks for any of some texts in the bytes that it passes on.
struct Search<'a, W> {
    wanted: Vec<&'a str>,
    is_found: bool,
    /// Starts with the end of the last piece, where a match may have begun.
    window: Vec<u8>,
    next: W,
}

impl<'a, W> Search<'a, W> {
    fn new(wanted: Vec<&'a str>, next: W) -> Self {
        Self { wanted, is_found: false, window: Vec::new(), next }
    }
}

impl<W: Write> Write for Search<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_found {
            self.window.extend_from_slice(bytes);
            self.is_found = self.wanted.iter().any(|text| memmem::find(&self.window, text.as_bytes()).is_some());
            let longest = self.wanted.iter().map(|text| text.len()).max().unwrap_or(0);
            self.window.drain(..self.window.len().saturating_sub(longest));
        }
        self.next.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.next.flush()
    }
}

#[cfg(test)]
mod tests {

    use std::io::Read;

    use kimg_model::values::digest::Digest;

    use super::*;

    #[test]
    fn another_clusters_snapshot_is_refused_wherever_its_pieces_end() {
        let ca =
            |letter: &str| format!("-----BEGIN-----\n{}\n{}\nab==\n-----END-----\n", "M".repeat(64), letter.repeat(64));
        for (content, is_taken) in [
            (CA_OBJECT.to_owned() + &ca("a"), true),
            (CA_OBJECT.to_owned() + &ca("b"), false),
            (String::new(), true),
            ("later-key".to_owned(), false),
        ] {
            let mut snapshot = [&[0; 16][..], b"\xed\xda\x0c\xed", content.as_bytes()].concat();
            snapshot.extend(Digest::of(&snapshot).0);
            for (head, tail) in (0..snapshot.len()).map(|cut| snapshot.split_at(cut)) {
                assert_eq!(
                    check(head.chain(tail), &[ca("c"), ca("a")], &["later-key".to_owned()]).is_ok(),
                    is_taken,
                    "{content} cut at {}",
                    head.len()
                );
            }
        }
    }
}
