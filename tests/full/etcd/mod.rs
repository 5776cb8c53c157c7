//! Founding, membership, quota, repair and restore, with real etcd on container nodes.

mod harness;
mod lost_data;
mod membership;
mod offsite;
mod quota;
mod repair;
mod restore;
mod seaweedfs;
