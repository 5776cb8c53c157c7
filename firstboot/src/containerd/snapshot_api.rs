//! The messages of containerd's snapshot service, which the agent both calls and serves.

use std::collections::BTreeMap;

use prost::Message;

pub const SERVICE: &str = "containerd.services.snapshots.v1.Snapshots";
/// The name under which containerd's configuration lists kimg's snapshotter.
pub const SNAPSHOTTER: &str = "kimg";
/// The start of the key of a snapshot that is committed as a baked one. Only containerd's clients choose keys. A label
/// would not do, because an image's manifest can set labels.
pub const BAKED_KEY_PREFIX: &str = "kimg-baked-";
/// The start of the key of a view whose only effect is that its baked parent is copied into the store.
pub const COPY_KEY_PREFIX: &str = "kimg-copy-";

pub type Labels = BTreeMap<String, String>;

/// The request of every call but Update. List and Cleanup leave out the key, and only some calls fill in the rest.
#[derive(Message)]
pub struct Request {
    #[prost(string, tag = "1")]
    pub snapshotter: String,
    /// The snapshot. For Commit, this is its new name.
    #[prost(string, tag = "2")]
    pub key: String,
    /// The parent for Prepare and View, or the prepared snapshot for Commit.
    #[prost(string, tag = "3")]
    pub other: String,
    #[prost(btree_map = "string, string", tag = "4")]
    pub labels: Labels,
}

#[derive(Message)]
pub struct UpdateRequest {
    #[prost(string, tag = "1")]
    pub snapshotter: String,
    #[prost(message, optional, tag = "2")]
    pub info: Option<Info>,
    #[prost(message, optional, tag = "3")]
    pub fields: Option<FieldMask>,
}

/// Names the fields that an update sets.
#[derive(Message)]
pub struct FieldMask {
    #[prost(string, repeated, tag = "1")]
    pub paths: Vec<String>,
}

/// The response to List. With one entry, it is also the response to Stat and Update.
#[derive(Message)]
pub struct Infos {
    #[prost(message, repeated, tag = "1")]
    pub infos: Vec<Info>,
}

/// A snapshot's description. containerd adds the parent, the times and the labels from its own records.
#[derive(Message)]
pub struct Info {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub parent: String,
    #[prost(int32, tag = "3")]
    pub kind: i32,
    #[prost(btree_map = "string, string", tag = "6")]
    pub labels: Labels,
}

#[derive(Message)]
pub struct Mounts {
    #[prost(message, repeated, tag = "1")]
    pub mounts: Vec<Mount>,
}

#[derive(Message, PartialEq)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub source: String,
    #[prost(string, repeated, tag = "4")]
    pub options: Vec<String>,
}

#[derive(Message, PartialEq)]
pub struct Usage {
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
    #[prost(uint64, tag = "2")]
    pub inodes: u64,
}
