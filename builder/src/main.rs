//! The operator's tool: builds images, makes and operates clusters, and runs local nodes.

mod atomic;
mod outputs;
mod program;
mod rootfs;

fn main() {}
