//! The kernel's date and time.

use anyhow::{Context, Result};
use nix::{
    libc,
    time::{ClockId, clock_settime},
};
use time::{Duration, OffsetDateTime};

/// Whether a time daemon, whichever it is, keeps the clock right.
#[expect(unsafe_code, reason = "nix lacks the call")]
pub fn is_synchronised() -> bool {
    // SAFETY: the structure consists of integers, and with all of them zero the call only fills it in.
    let state = unsafe { libc::adjtimex(&mut std::mem::zeroed()) };
    (libc::TIME_OK..libc::TIME_ERROR).contains(&state)
}

pub fn step(by: Duration) -> Result<()> {
    let since_epoch = (OffsetDateTime::now_utc() + by - OffsetDateTime::UNIX_EPOCH).unsigned_abs();
    clock_settime(ClockId::CLOCK_REALTIME, since_epoch.into()).context("cannot set the clock")
}
