//! What the end-to-end tests share: the two binaries, the default image, and a local cluster.

pub mod bench;
pub mod build;
pub mod clusters;
mod delegates;
pub mod disk;
pub mod emulation;
pub mod released;

mod checks;
mod command;
mod isolation;
mod lab;
mod paths;
mod samples;
mod seed;
mod transfers;
mod writer;

pub use self::{
    checks::{assert_contains, assert_contains_all, assert_lacks, containing, eventually},
    command::{Background, Outcome, Run, peak_memory},
    lab::{Lab, machine_lock},
    paths::{binaries, default_image, images, kimg, kubernetes_1_32_image, repository, scratch},
    samples::samples,
    seed::{check_seed, seed_folder},
    transfers::Received,
    writer::Writer,
};
