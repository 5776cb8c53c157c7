//! What kimg stores and ships: images, keys, a seed's `kimg:` key, the cluster file, updates and snapshots.

pub mod block_device;
pub mod cluster_file;
pub mod image;
pub mod install_disk;
pub mod manifest;
pub mod node;
pub mod payload;
pub mod pki;
pub mod snapshot;
pub mod update;
pub mod volume;
