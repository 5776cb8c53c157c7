//! The end-to-end tests of `make test`.

mod cluster;
mod cluster_files;
mod one_node;
mod outputs;
mod vm;
