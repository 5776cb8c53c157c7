//! The node's etcd member. `kimg_model::decisions::founding` decides what to do; this module observes and acts.

mod balanced;
mod certificates;
mod diagnosis;
mod driver;
mod evidence;
mod exit_reason;
mod folder;
mod gateway;
mod maintenance;
mod member;
mod membership_api;
mod nonce;
mod observer;
mod removal;
mod repair;
mod restore;
mod secrets;
mod service;
mod settings;
mod snapshots;
mod survey;
#[cfg(test)]
mod tests;
mod timeouts;
mod upkeep;
mod urls;
mod wal;

pub use self::{
    balanced::BalancedEtcd,
    certificates::write_certificates,
    evidence::Evidence,
    folder::room,
    gateway::Gateway,
    member::LocalMember,
    membership_api::MembershipApi,
    observer::{Callers, Contacts},
    removal::{check_data_is_redundant, is_removed},
    secrets::StoredSecrets,
    settings::Settings,
    snapshots::store_snapshot_if_due,
    urls::LOOPBACK,
    wal::classify as classify_log,
};
