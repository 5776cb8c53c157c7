//! Small validated types that the other modules are built from.

pub mod address_range;
pub mod digest;
pub mod dns;
pub mod endpoint;
pub mod etcd_ids;
pub mod file_name;
pub mod founding_policy;
pub mod json;
pub mod labels;
pub mod lifetime;
pub mod mac;
pub mod name;
pub mod networks;
pub mod paths;
pub mod peer;
pub mod ports;
pub mod problem;
pub mod profile;
pub mod releases;
pub mod roles;
pub mod secret;
pub mod template;
pub mod text_type;
pub mod version;
pub mod versioned;
pub mod yaml;
