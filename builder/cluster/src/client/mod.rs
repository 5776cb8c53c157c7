//! The operator's client for the nodes' agents.

mod calls;
mod pace;
mod report;
pub mod retry;
mod survey;
mod timeouts;
mod verifier;

#[cfg(test)]
pub(crate) use self::report::tests::answered;
pub use self::{
    calls::{Agent, Client, is_unknown_route},
    report::NodeReport,
    survey::Survey,
    verifier::Expected,
};
