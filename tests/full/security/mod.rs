//! Who may call an agent, how certificates and keys are renewed, how revoked workers are kept out, and NetworkPolicy.

mod agent_access;
mod certificate_renewal;
mod cis_profile;
mod network_policy;
mod rotation;
pub mod worker_isolation;
