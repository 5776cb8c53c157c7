//! Makes and operates clusters from the operator's machine. Nothing here needs Linux.

#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod client;
pub mod cluster_file;
pub mod folder;
pub mod kubeconfig;
pub mod kubernetes;
pub mod kubespray;
mod offsite;
pub mod operations;
pub mod rollout;
pub mod seeds;

pub use self::{client::Client, folder::Folder};
