//! Keeps the updates that the nodes run in `updates/` of the cluster folder, so that they outlast the build's output.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_base::{atomic, output::update::UpdateFile, update::Update};
use kimg_model::{decisions::upgrade::Survey, formats::update::Release};

use crate::folder::{Folder, cleaning};

/// Keeps the whole updates that are about to be rolled out. Older ones stay while a node runs them, as the way back.
pub fn keep(folder: &Folder, updates: &[Update], survey: &Survey) -> Result<()> {
    let place = |release: &Release| folder.updates().join(file_name(release));
    for update in updates.iter().filter_map(Update::file) {
        link_or_copy(&update.path, &place(&update.manifest.release))
            .with_context(|| format!("nothing was changed, because {} cannot be kept", update.path.display()))?;
    }
    let running = survey.nodes.iter().filter_map(|node| Some(&node.slots.as_ref().ok()?.running));
    remove_others(folder, &running.chain(updates.iter().map(|it| &it.manifest.release)).map(file_name).collect())
}

pub fn remove_others(folder: &Folder, kept: &BTreeSet<String>) -> Result<()> {
    for path in cleaning::entries(&folder.updates())? {
        let name = UpdateFile::open(&path).map(|update| file_name(&update.manifest.release));
        if name.is_ok_and(|name| path.ends_with(&name) && !kept.contains(&name)) {
            fs::remove_file(path)?;
        }
    }
    fs::remove_dir(folder.updates()).ok();
    Ok(())
}

impl Folder {
    fn updates(&self) -> std::path::PathBuf {
        self.path().join("updates")
    }
}

fn file_name(release: &Release) -> String {
    format!("{}-{}.update", release.name, release.id.short())
}

fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    let folder = to.parent().context("it has no folder")?;
    atomic::create_folder(folder)?;
    let (from, scratch) = (fs::canonicalize(from)?, tempfile::tempdir_in(folder)?);
    let draft = scratch.path().join("update");
    fs::hard_link(&from, &draft).or_else(|_| fs::copy(&from, &draft).map(drop))?;
    fs::File::open(&draft)?.sync_all()?;
    fs::rename(draft, to)?;
    Ok(atomic::sync_name(to)?)
}

#[cfg(test)]
mod tests {

    use kimg_model::{
        formats::update::{FORMAT, Manifest, Part},
        values::digest::Digest,
    };

    use super::*;

    fn update(path: &Path, version: &str) -> Update {
        let release = serde_json::json!({
            "name": "edge", "id": Digest::of(version), "architecture": "amd64",
            "kubernetes": "1.34.3", "etcd": "3.5.30", "containers": [],
        });
        let manifest = serde_json::json!({ "format": FORMAT, "release": release, "root-hash": Digest::of(""), "parts": [Part::of(Part::ROOT, b"")] });
        let text = manifest.to_string().into_bytes();
        let (mut tar, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        header.set_size(text.len() as u64);
        tar.append_data(&mut header, Manifest::FILE, &text[..]).unwrap();
        atomic::write(path, tar.into_inner().unwrap(), atomic::PUBLIC).unwrap();
        Update::open(path).unwrap()
    }

    #[test]
    fn an_update_outlasts_its_build_until_no_node_needs_it() {
        let home = tempfile::tempdir().unwrap();
        let (folder, built) = (Folder::from(home.path().join("cluster")), home.path().join("edge.update"));
        let survey = Survey { nodes: Vec::new(), image_uses: Ok(Vec::new()) };
        let first = [update(&built, "1")];
        keep(&folder, &first, &survey).unwrap();
        let (second, kept) = ([update(&built, "2")], folder.updates().join(file_name(&first[0].manifest.release)));
        assert_eq!(UpdateFile::open(&kept).unwrap().text, first[0].text);

        fs::copy(&kept, folder.updates().join("mine.update")).unwrap();
        keep(&folder, &second, &survey).unwrap();
        assert_eq!((kept.exists(), cleaning::entries(&folder.updates()).unwrap().len()), (false, 2));
    }
}
