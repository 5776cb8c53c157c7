//! Calls to the Kubernetes API, directly and through kubectl.

pub mod api;
pub mod drain;
pub mod kubectl;
mod login;
