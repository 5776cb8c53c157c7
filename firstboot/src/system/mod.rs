//! The agent's access to the machine: files, programs, systemd, the clock, and the supervisor of its tasks.

pub mod children;
pub mod clock;
pub mod command;
pub mod conntrack;
mod consoles;
pub mod files;
pub mod http;
pub mod machine;
pub mod network;
pub mod progress;
pub mod random;
pub mod room;
pub mod supervisor;
pub mod systemd;
pub mod task;
pub mod threads;
pub mod wall_clock;
