//! The formats that `kimg` writes and `kimg-firstboot` reads, and the plans made from them. No I/O.

pub mod digest;
pub mod founding;
pub mod image;
pub mod name;
pub mod node;
pub mod problem;
pub mod secret;
pub mod status;
pub mod version;

mod text_type;
