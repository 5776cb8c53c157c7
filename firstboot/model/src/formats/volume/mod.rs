//! Volumes, of which a slot is made. A volume is an EROFS file system, followed by its dm-verity hash tree.

mod extent;
mod slot;
pub mod verity;

pub use self::{
    extent::Volume,
    slot::{ESP_OFFSET, FIRST_SLOT_OFFSET, LayerVolumes, SlotContents, Workloads, placed},
};
