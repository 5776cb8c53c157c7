//! A snapshot's record, and the mount that follows from it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::containerd::snapshot_api::{Labels, Mount};

const UID_MAPPING: &str = "containerd.io/snapshot/uidmapping";
const GID_MAPPING: &str = "containerd.io/snapshot/gidmapping";

/// The numbers are those of containerd's API.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    View = 1,
    Active = 2,
    Committed = 3,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub name: String,
    pub kind: Kind,
    /// The store's folder with this snapshot's own files.
    pub folder: String,
    pub below: Stack,
    pub id_mapping: Option<IdMapping>,
}

/// The folders of a snapshot's lower layers, lowest first. They are all in one place, because containerd maps a pod's
/// user namespace onto only the one file system that contains them all.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Stack {
    pub is_baked: bool,
    pub folders: Vec<String>,
}

/// The users and groups of a pod with `hostUsers: false`. Each is a list of `INSIDE:OUTSIDE:COUNT`, with commas.
#[derive(Serialize, Deserialize)]
pub struct IdMapping {
    users: String,
    groups: String,
}

/// The two folders that contain layers.
pub struct Places {
    pub stored: PathBuf,
    /// A link beside `stored`. To read an image's users, containerd stacks the container's own folder on its layers,
    /// and needs all those paths to start alike.
    pub baked: PathBuf,
}

impl Places {
    pub fn of(store: &Path) -> Self {
        Self { stored: store.join("layers"), baked: store.join("baked") }
    }

    pub fn files(&self, folder: &str) -> PathBuf {
        self.stored.join(folder).join("fs")
    }

    /// Returns overlayfs's scratch folder.
    pub fn work(&self, folder: &str) -> PathBuf {
        self.stored.join(folder).join("work")
    }

    /// Returns the paths of the layers, highest first.
    pub fn lower(&self, stack: &Stack) -> Vec<PathBuf> {
        let path = |folder: &String| if stack.is_baked { self.baked.join(folder) } else { self.files(folder) };
        stack.folders.iter().rev().map(path).collect()
    }
}

impl IdMapping {
    pub fn from_labels(labels: &Labels) -> Option<Self> {
        Some(Self { users: labels.get(UID_MAPPING)?.clone(), groups: labels.get(GID_MAPPING)?.clone() })
    }

    /// Returns the node's user and group that are root in the pod.
    pub fn root(&self) -> Option<(u32, u32)> {
        let outside =
            |ranges: &str| ranges.split(',').find_map(|it| it.strip_prefix("0:")?.split(':').next()?.parse().ok());
        outside(&self.users).zip(outside(&self.groups))
    }
}

impl Snapshot {
    pub fn mount(&self, places: &Places) -> Mount {
        let text = |path: &Path| path.display().to_string();
        let (own, lower) = (text(&places.files(&self.folder)), places.lower(&self.below));
        let mapping = self.id_mapping.iter();
        let mut options =
            Vec::from_iter(mapping.flat_map(|it| [format!("uidmap={}", it.users), format!("gidmap={}", it.groups)]));
        let is_writable = self.kind == Kind::Active;
        // overlayfs needs at least two folders.
        let only = match &lower[..] {
            [] => Some(own.clone()),
            [only] if !is_writable => Some(text(only)),
            _ => None,
        };
        if let Some(source) = only {
            options.extend([if is_writable { "rw" } else { "ro" }, "rbind"].map(String::from));
            return Mount { kind: "bind".to_owned(), source, options };
        }
        if is_writable {
            options.extend([format!("workdir={}", text(&places.work(&self.folder))), format!("upperdir={own}")]);
        }
        options.push(format!("lowerdir={}", Vec::from_iter(lower.iter().map(|path| text(path))).join(":")));
        // With an index, the kernel refuses a second mount of a snapshot, which containerd makes to read /etc/passwd.
        options.push("index=off".to_owned());
        Mount { kind: "overlay".to_owned(), source: "overlay".to_owned(), options }
    }

    /// Returns the folders of the store that must stay for as long as this snapshot does.
    pub fn stored_folders(&self) -> impl Iterator<Item = &String> {
        self.below.folders.iter().filter(|_| !self.below.is_baked).chain([&self.folder])
    }
}
