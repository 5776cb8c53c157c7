//! Turns a tree of files into a verified root file system, the files that boot it, and a disk with both.

mod boot;
mod cmdline;
pub mod erofs;
mod esp;
mod fat;
mod firmware;
mod grub;
mod initrd;
mod installer;
mod kernel;
mod layout;
mod microcode;
pub mod payload;
mod raw;
mod root;
pub mod secure_boot;
mod tools;
mod uki;

pub use self::{
    boot::Boot,
    esp::used_size as used_esp_size,
    fat::Mtools,
    installer::Installer,
    layout::{ESP_OFFSET, Layout},
    raw::Disk,
    root::{Root, seal},
    tools::Tools,
};
