//! Moves an update by sending only the blocks that the receiver has nowhere on its disk.
//!
//! The receiver learns each piece in three rounds. The piece's outline shows which runs of block hashes it knows. The
//! other hashes complete the list, which must match the signed root hash. The list then shows which blocks it lacks.

mod assembly;
mod holdings;
mod outline;
mod stored;
#[cfg(test)]
mod tests;

pub use self::{
    assembly::{Assembly, Failure},
    holdings::Holdings,
    stored::{Medium, Stored, Target, check_wanted},
};
