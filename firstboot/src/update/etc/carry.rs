//! Carries over the node's changes to `/etc`, except for files that are generated from the image and the seed.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use fs_err as fs;
use kimg_model::cloud_init::network::Network;

use super::{
    accounts, authorities, lines,
    tree::{self, Change},
    versions::{Trees, in_etc},
};
use crate::{
    host::{self, ca_certs, write_files},
    state::paths,
};

/// The files and folders that are regenerated instead of carried over. A final `*` matches the rest of a name.
const REGENERATED: &[&str] = &[
    host::accounts::SSHD_CONFIG,
    host::accounts::SUDOERS,
    ca_certs::FOLDER,
    ca_certs::LIST,
    ca_certs::PLAIN_LIST,
    paths::FILES,
    paths::ENCRYPTION_CONFIG,
    paths::CNI_CONFIG,
    paths::CONTAINERD_CONFIG,
    // kimg 0.1 lists its image's refused objects in these two.
    "/etc/kimg/definitions-left.json",
    "/etc/kimg/objects-left.json",
    "/etc/kubernetes/admin.conf",
    "/etc/kubernetes/controller-manager.conf",
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/manifests/kube-apiserver.yaml",
    "/etc/kubernetes/manifests/kube-controller-manager.yaml",
    "/etc/kubernetes/manifests/kube-scheduler.yaml",
    "/etc/kubernetes/pki/apiserver-kubelet-client.*",
    "/etc/kubernetes/pki/apiserver.*",
    "/etc/kubernetes/pki/ca.*",
    "/etc/kubernetes/pki/etcd/ca.*",
    "/etc/kubernetes/pki/etcd/member.*",
    "/etc/kubernetes/pki/front-proxy-*",
    "/etc/kubernetes/pki/sa.*",
    "/etc/kubernetes/scheduler.conf",
    "/etc/kubernetes/super-admin.conf",
    "/etc/systemd/network/90-kimg-dhcp.network",
    "/etc/systemd/system/kubelet.service.d/kimg-metadata-guard.conf",
    "/etc/systemd/timesyncd.conf.d/kimg-seed.conf",
    // Debian's caches and backups. systemd rebuilds the caches when `.updated` is missing.
    "/etc/.updated",
    "/etc/.pwd.lock",
    "/etc/group-",
    "/etc/gshadow-",
    "/etc/ld.so.cache",
    "/etc/machine-id",
    "/etc/passwd-",
    "/etc/shadow-",
    "/etc/udev/hwdb.bin",
];
const STAMPS: &str = "kimg/applied";
/// Files that are merged line by line, so that the lines kimg adds do not hide the new image's lines.
const TABLES: [&str; 2] = ["fstab", "hosts"];
const OWN_MOUNT: &str = "x-kimg";

/// Fills `layer`, the overlay's upper layer for the new image's `/etc`. Returns notes for the operator.
pub fn carry(trees: Trees, layer: &Path) -> Result<Vec<String>> {
    let changes = tree::changes(trees.defaults.unwrap_or(trees.image), trees.node)?;
    let accounts = accounts::merge(trees)?;
    let mut merged =
        BTreeMap::from_iter(accounts.files.iter().map(|(name, bytes)| (PathBuf::from(name), bytes.clone())));
    merged.extend(authorities::merge(trees)?.into_iter().map(|(path, text)| (path, text.into_bytes())));

    let (mut carried, mut to_write_again) = (Vec::new(), BTreeSet::new());
    for (path, change) in &changes {
        if is_regenerated(trees, path) {
            to_write_again.extend(stamps_of(path));
        } else if !accounts::FILES.iter().any(|name| path == Path::new(name)) {
            match if *change == Change::Written { rebased(trees, path)? } else { Rebased::Verbatim } {
                Rebased::Verbatim => carried.push((path.as_path(), *change)),
                Rebased::Text(text) => drop(merged.insert(path.clone(), text.into_bytes())),
                Rebased::Unchanged => to_write_again.extend(stamps_of(path)),
            }
        }
    }
    // A file from the seed may equal the old image's, and so look unchanged. Rewrite it if the new image changes it.
    let changed = BTreeSet::from_iter(changes.iter().map(|(path, _)| path));
    let updated = trees.defaults.map(|defaults| tree::changes(defaults, trees.image)).transpose()?;
    for (path, _) in updated.iter().flatten().filter(|(path, _)| !changed.contains(path)) {
        to_write_again.extend(stamps_of(path));
    }
    carried.retain(|(path, _)| !to_write_again.contains(*path));

    write(trees, &carried, layer)?;
    for (path, content) in &merged {
        match tree::entry(&trees.node.join(path))? {
            Some(model) if model.is_file() => tree::copy(trees.node, &[path], layer)?,
            _ => tree::make_folder(trees.node, path.parent().unwrap_or(path), layer)?,
        }
        fs::write(layer.join(path), content)?;
    }
    renumber_owners(layer, &accounts)?;
    Ok(accounts.notes)
}

fn write(trees: Trees, changes: &[(&Path, Change)], layer: &Path) -> Result<()> {
    let of_kind = |wanted| changes.iter().filter(move |(_, change)| *change == wanted).map(|(path, _)| *path);
    tree::copy(trees.node, &Vec::from_iter(of_kind(Change::Written)), layer)?;
    of_kind(Change::Folder).try_for_each(|folder| tree::make_folder(trees.node, folder, layer))?;
    for path in of_kind(Change::Removed) {
        if tree::entry(&trees.image.join(path))?.is_some() {
            tree::make_folder(trees.node, path.parent().unwrap_or(path), layer)?;
            tree::whiteout(&layer.join(path))?;
        }
    }
    Ok(())
}

fn is_regenerated(trees: Trees, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(start) => path.to_string_lossy().starts_with(&*in_etc(start).to_string_lossy()),
        None => path.starts_with(in_etc(pattern)),
    };
    if path.parent() == Some(Path::new(STAMPS)) {
        // Keep the stamps of the seed's files, so that users' edits to those files are not overwritten.
        return !write_files::is_stamp_of_a_path(&name) && name != host::FIRST_RELEASES_STAMP;
    }
    REGENERATED.iter().copied().any(matches)
        || path.parent() == Some(Path::new("systemd/network")) && name.starts_with(Network::FILE_PREFIX)
        || authorities::is_generated(trees, path)
}

fn stamps_of(path: &Path) -> [PathBuf; 2] {
    write_files::stamps_of(&format!("/etc/{}", path.display())).map(|name| Path::new(STAMPS).join(name))
}

enum Rebased {
    Verbatim,
    Text(String),
    Unchanged,
}

/// If kimg added lines to one of the old image's files, adds the same lines to the new image's version.
fn rebased(trees: Trees, path: &Path) -> Result<Rebased> {
    let is_table = TABLES.iter().any(|table| path == Path::new(table));
    if !is_table && !stamps_of(path).iter().any(|stamp| trees.node.join(stamp).exists()) {
        return Ok(Rebased::Verbatim);
    }
    let default = trees.defaults.map(|root| tree::text(&root.join(path))).transpose()?.flatten();
    let (Some(own), Some(new)) = (tree::text(&trees.node.join(path))?, tree::text(&trees.image.join(path))?) else {
        return Ok(Rebased::Verbatim);
    };
    if is_table {
        let own = lines::joined(own.lines().filter(|line| !line.contains(OWN_MOUNT)));
        return Ok(lines::merge_texts(default.as_deref(), &own, &new).map_or(Rebased::Unchanged, Rebased::Text));
    }
    Ok(match default.filter(|default| !default.is_empty()).and_then(|default| own.strip_prefix(&default)) {
        Some(appended) => Rebased::Text(new + appended),
        None => Rebased::Verbatim,
    })
}

/// Updates the files' uids and gids, so that each file keeps the same owner and group by name.
fn renumber_owners(folder: &Path, accounts: &accounts::Merged) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let metadata = fs::symlink_metadata(&path)?;
        let (uid, gid) = (metadata.uid(), metadata.gid());
        tree::set_owner(&path, *accounts.uids.get(&uid).unwrap_or(&uid), *accounts.gids.get(&gid).unwrap_or(&gid))?;
        if metadata.is_dir() {
            renumber_owners(&path, accounts)?;
        }
    }
    Ok(())
}
