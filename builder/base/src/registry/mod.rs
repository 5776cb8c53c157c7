//! A client for one repository of a container registry.

mod artifact;
mod auth;
mod client;
mod logins;
mod pull;
mod push;
mod ranges;

pub use self::{
    artifact::{RemoteUpdate, pull_update, push_update},
    pull::Puller,
    push::push,
};
