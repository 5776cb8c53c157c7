//! The slow end-to-end tests of `make test-full`.

mod disk;
mod forming;
mod joining;
mod losing_nodes;
mod online;
mod outputs;
mod vm_cluster;
