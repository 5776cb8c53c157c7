//! Image updates: their manifest, their signature, and the slots that they are written to.

pub mod manifest;
mod piece;
mod signature;
mod slot;

pub use self::{
    manifest::{FORMAT, Manifest, Part, Release},
    piece::{InPart, Piece},
    signature::{Order, SignedManifest, SignedOrder},
    slot::{BootChoice, Slot},
};
