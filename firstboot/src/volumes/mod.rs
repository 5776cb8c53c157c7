//! The volumes on this node: where they are, and how they are read and mounted.

pub mod booted;
mod file;
mod mount;

pub use self::{
    file::{OnDisk, stored},
    mount::{Located, Place, unmount},
};
