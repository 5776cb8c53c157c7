//! A snapshot's record, and the mount that follows from it.

use std::path::{Path, PathBuf};

use kimg_model::formats::image::LAYER_FILES;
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
    /// The baked snapshot that this one was made on. containerd knows that one for as long as it knows this one.
    pub baked_parent: Option<String>,
}

/// The folders of a snapshot's lower layers, lowest first. Either all are baked, or all are in the store, so that a
/// pulled image outlasts the baked layers that it was built on.
#[derive(Clone, Serialize, Deserialize)]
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

/// The three folders that contain layers.
pub struct Places {
    pub stored: PathBuf,
    /// A link beside `stored`. To read an image's users, containerd stacks the container's own folder on its layers,
    /// and needs all those paths to start alike.
    pub baked: PathBuf,
    /// Another such link, to the mounted volumes. Its name is short, because a mount's options must fit in 4 KiB.
    pub volumes: PathBuf,
}

impl Places {
    pub fn of(store: &Path) -> Self {
        Self { stored: store.join("layers"), baked: store.join("baked"), volumes: store.join("v") }
    }

    pub fn files(&self, folder: &str) -> PathBuf {
        self.stored.join(folder).join("fs")
    }

    /// Returns overlayfs's scratch folder.
    pub fn work(&self, folder: &str) -> PathBuf {
        self.stored.join(folder).join("work")
    }

    /// Returns a baked layer's files. If it is a volume, that must be mounted.
    pub fn baked_files(&self, folder: &str) -> PathBuf {
        let in_volume = self.volumes.join(folder).join(LAYER_FILES);
        if in_volume.exists() { in_volume } else { self.baked.join(folder) }
    }

    /// Returns the paths of the layers, highest first.
    pub fn lower(&self, stack: &Stack) -> Vec<PathBuf> {
        let path = |folder: &String| if stack.is_baked { self.baked_files(folder) } else { self.files(folder) };
        stack.folders.iter().rev().map(path).collect()
    }
}

impl IdMapping {
    pub fn from_labels(labels: &Labels) -> Option<Self> {
        Some(Self { users: labels.get(UID_MAPPING)?.clone(), groups: labels.get(GID_MAPPING)?.clone() })
    }

    pub fn mount_arguments(&self) -> impl Iterator<Item = String> {
        let kinds = [("users", &self.users), ("groups", &self.groups)].into_iter();
        kinds.flat_map(|(kind, ranges)| ranges.split(',').map(move |range| format!("--map-{kind}={range}")))
    }

    /// Returns the node's user and group that are root in the pod.
    pub fn root(&self) -> Option<(u32, u32)> {
        let outside =
            |ranges: &str| ranges.split(',').find_map(|it| it.strip_prefix("0:")?.split(':').next()?.parse().ok());
        outside(&self.users).zip(outside(&self.groups))
    }
}

impl Snapshot {
    /// `lower` has the paths of the layers below, highest first.
    pub fn mount(&self, places: &Places, lower: &[PathBuf]) -> Mount {
        let text = |path: &Path| path.display().to_string();
        let own = text(&places.files(&self.folder));
        let mapping = self.id_mapping.iter();
        let mut options =
            Vec::from_iter(mapping.flat_map(|it| [format!("uidmap={}", it.users), format!("gidmap={}", it.groups)]));
        let is_writable = self.kind == Kind::Active;
        // overlayfs needs at least two folders.
        let only = match lower {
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
