//! An update as the operator has it, in a file, a registry or a delta. Each can answer what a node wants.

mod delta;
mod source;
mod tar;

pub use self::source::Update;
