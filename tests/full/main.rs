//! The slow end-to-end tests of `make test-full`.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod build;
mod cluster;
mod etcd;
mod platforms;
mod released;
mod security;
mod seed;
mod soak;
mod upgrade;
