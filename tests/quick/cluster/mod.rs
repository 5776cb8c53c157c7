//! Cluster folders, and clusters of container nodes.

mod day_two;
mod five_nodes;
mod import;
mod init;
mod manifests;
mod one_node;
mod rehearsal;
mod user_files;
