//! Writes each node's NoCloud seed, as a folder and as a drive.

mod content;
pub mod guestinfo;
pub mod iso;
mod manifests;
pub mod netboot;
pub mod platforms;
pub mod vagrant;
pub mod written;

pub use self::content::{Included, check_all, note_changed_entries, revision, write_all};
