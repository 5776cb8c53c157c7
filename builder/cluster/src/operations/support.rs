//! `kimg cluster support`: one archive with every node's diagnostics. The nodes take out the secrets.

use std::{
    collections::BTreeMap,
    fmt,
    io::{BufWriter, Read, Write},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use kimg_base::{atomic, destination::Destination, parallel, report, terminal::printable};
use kimg_model::{api::routes, values::name::Name};
use serde::Serialize;
use time::OffsetDateTime;

use super::{etcd, status};
use crate::{
    client::{Client, NodeReport},
    folder::Folder,
};

const ROOT: &str = "kimg-support";
/// The limit for one node, packed and unpacked. A node sends about a tenth of this.
const LARGEST: usize = 256 << 20;
/// How many nodes' archives are in memory at once.
const BATCH: usize = 12;

type Archive<'a> = tar::Builder<GzEncoder<BufWriter<&'a std::fs::File>>>;

#[derive(Serialize)]
pub struct SupportReport {
    file: PathBuf,
    nodes: Vec<Name>,
    /// The nodes that gave nothing, each with the reason.
    missing: BTreeMap<Name, String>,
}

impl fmt::Display for SupportReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "wrote {}, with {} of {} nodes",
            self.file.display(),
            self.nodes.len(),
            self.nodes.len() + self.missing.len()
        )?;
        self.missing.iter().try_for_each(|(name, why)| writeln!(f, "{name} is missing: {}", printable(why)))
    }
}

pub fn run(folder: &Folder, file: &Path) -> Result<SupportReport> {
    let ((client, _), destination) = (Client::open(folder)?, Destination::new(file)?);
    destination.check_is("a support archive", is_own_archive(&destination.path))?;
    let draft = atomic::draft(&destination.path, atomic::PRIVATE)?;
    let mut archive = tar::Builder::new(GzEncoder::new(BufWriter::new(draft.as_file()), Compression::default()));
    let status = report::step("asking the nodes", || status::take(folder))?;
    add(&mut archive, "status.json", &serde_json::to_vec_pretty(&status)?)?;
    match etcd::status::take(folder) {
        Ok(etcd) => add(&mut archive, "etcd.json", &serde_json::to_vec_pretty(&etcd)?)?,
        Err(error) => add(&mut archive, "etcd.txt", format!("{error:#}\n").as_bytes())?,
    }
    let mut summary = SupportReport { file: file.to_owned(), nodes: Vec::new(), missing: BTreeMap::new() };
    let _task = report::begin("collecting the nodes' logs");
    for batch in status.nodes().chunks(BATCH) {
        for (node, files) in batch.iter().zip(parallel::each(batch, |node| fetch(&client, node))) {
            let place = Path::new("nodes").join(node.name.as_str());
            match files {
                Ok(files) => {
                    files.iter().try_for_each(|(path, content)| add(&mut archive, place.join(path), content))?;
                    summary.nodes.push(node.name.clone());
                }
                Err(error) => drop(summary.missing.insert(node.name.clone(), format!("{error:#}"))),
            }
        }
    }
    add(&mut archive, "missing.json", &serde_json::to_vec_pretty(&summary.missing)?)?;
    archive.into_inner()?.finish()?.flush().with_context(|| format!("cannot write {}", file.display()))?;
    atomic::persist(draft, &destination.path)?;
    Ok(summary)
}

fn is_own_archive(path: &Path) -> impl FnOnce(&[u8]) -> bool {
    move |_| {
        let mut start = [0; ROOT.len()];
        fs_err::File::open(path).and_then(|file| GzDecoder::new(file).read_exact(&mut start)).is_ok()
            && start == ROOT.as_bytes()
    }
}

fn add(archive: &mut Archive, name: impl AsRef<Path>, content: &[u8]) -> Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(atomic::PRIVATE);
    header.set_size(content.len() as u64);
    header.set_mtime(OffsetDateTime::now_utc().unix_timestamp().unsigned_abs());
    Ok(archive.append_data(&mut header, Path::new(ROOT).join(name), content)?)
}

fn fetch(client: &Client, node: &NodeReport) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    node.answer().map_err(anyhow::Error::msg)?;
    let response = client.node(&node.peer()).open::<routes::FetchSupport>("");
    unpack(response.context("run `kimg-firstboot support` on it")?)
}

/// Only names and contents are taken over, so a node cannot put a link or a path outside its own folder into the archive.
fn unpack(packed: impl Read) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let (mut files, limit) = (Vec::new(), LARGEST as u64);
    for entry in tar::Archive::new(GzDecoder::new(packed.take(limit)).take(limit)).entries()? {
        let (mut entry, mut content) = (entry?, Vec::new());
        let path =
            PathBuf::from_iter(entry.path()?.components().filter(|it| matches!(it, Component::Normal(_))).skip(1));
        if entry.header().entry_type().is_file() && path.file_name().is_some() {
            ensure!(entry.read_to_end(&mut content)? as u64 == entry.size(), "its archive is cut short or too large");
            files.push((path, content));
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_files_stay_in_its_own_folder() {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        let kinds = [tar::EntryType::Regular, tar::EntryType::Regular, tar::EntryType::Symlink];
        for (name, kind) in ["kimg-support/a/b", "/x/../../etc/passwd", "kimg-support/link"].into_iter().zip(kinds) {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_size(2);
            header.set_cksum();
            archive.append(&header, &b"hi"[..]).unwrap();
        }
        let files = unpack(&archive.into_inner().unwrap().finish().unwrap()[..]).unwrap();
        assert_eq!(files, [("a/b".into(), b"hi".into()), ("etc/passwd".into(), b"hi".into())]);
    }
}
