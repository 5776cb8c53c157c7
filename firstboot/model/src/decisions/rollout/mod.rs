//! The rules of every operation that changes running nodes: in which order, and when the cluster can spare one.

mod health;
mod order;
mod quorum;

pub use self::{
    health::NodeHealth,
    order::{Waves, shutdown_turn, sort},
    quorum::{Disruption, Obstacle, QuorumRule, check_can_lose},
};
