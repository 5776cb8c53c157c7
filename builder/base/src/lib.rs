//! Host helpers, the download cache and registry client, and reading an output folder.

#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod atomic;
pub mod destination;
pub mod disk_full;
pub mod documents;
pub mod environment;
pub mod hashing;
pub mod hint;
pub mod http;
pub mod interrupt;
pub mod mirror_address;
pub mod oci;
pub mod output;
pub mod parallel;
pub mod program;
pub mod registry;
pub mod report;
pub mod size;
pub mod sparse;
pub mod store;
pub mod sysctls;
pub mod terminal;
pub mod transfer;
pub mod update;
pub mod wait;
