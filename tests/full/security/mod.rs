//! Who may call an agent, how certificates are renewed, how revoked workers are kept out, and NetworkPolicy.

mod agent_access;
mod certificate_renewal;
mod cis_profile;
mod network_policy;
pub mod worker_isolation;
