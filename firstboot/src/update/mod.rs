//! The node's side of an upgrade: takes an update, and then reboots into it on trial or switches to its workloads.

pub mod boot_choice;
pub mod disk;
pub mod etc;
pub mod etcd;
mod fetching;
mod first_release;
mod received;
pub mod record;
mod slots;
mod staging;
mod transfer;
mod updates;

pub use self::{transfer::name_full_disk, updates::Updates};
