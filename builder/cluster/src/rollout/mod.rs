//! The engine behind every command that changes running nodes: `apply`, `rotate`, `upgrade`, `reboot` and others.
//!
//! A command starts a [`Rollout`], which surveys the nodes and puts them in order. The command then plans a [`Change`]
//! for each node in a [`Report`], and has the rollout run them. `kimg_model::decisions::rollout` has the rules.

mod engine;
mod report;

pub use self::{
    engine::{Node, Rollout},
    report::{Change, Outcome, Plan, Report, Row},
};
