//! Pure functions that say what to do. The two programs gather the facts, and act on the result.

pub mod clock;
pub mod cluster;
pub mod founding;
pub mod install;
pub mod join;
pub mod manifests;
pub mod metadata_access;
pub mod network_policy;
pub mod plan;
pub mod preflight;
pub mod registration;
pub mod restarts;
pub mod rollout;
pub mod transfer;
pub mod update_trial;
pub mod upgrade;
pub mod workload;
