//! What the node shows of itself beyond its status: logs, the support archive, and how full it is.

mod journal;
pub mod logs;
mod pod_logs;
pub mod redaction;
pub mod support;
pub mod usage;
