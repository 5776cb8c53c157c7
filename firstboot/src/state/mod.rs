//! What the node stores about itself: where the files are, and how each is read and written.

pub mod admitted;
pub mod history;
pub mod images;
pub mod kept_seed;
pub mod learned_peers;
pub mod membership;
pub mod paths;
pub mod removed;
pub mod revoked_delegates;
pub mod settings;
pub mod unit_config;
pub mod user_data;
pub mod versioned;
