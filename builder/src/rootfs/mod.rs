//! The root file system as a value: layers merged without being unpacked.

pub mod elf;
mod entry;
mod read;
mod spool;
#[cfg(test)]
mod tests;
mod tree;
mod write;

pub use entry::{Entry, Kind};
pub use spool::Spool;
pub use tree::Tree;
