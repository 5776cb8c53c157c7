//! The slow end-to-end tests of `make test-full`.

mod forming;
mod joining;
mod losing_nodes;
mod online;
mod vm_cluster;
