//! The kernel's date and time.

use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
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
    clock_settime(ClockId::CLOCK_REALTIME, since_epoch.into()).context("cannot set the clock")?;
    // Some machines have no such clock, and are then corrected again at their next boot.
    set_hardware_clock(OffsetDateTime::now_utc()).ok();
    Ok(())
}

/// The kernel does this itself only while a time server keeps the clock right.
#[expect(unsafe_code, reason = "nix lacks the call, and the image lacks hwclock")]
fn set_hardware_clock(now: OffsetDateTime) -> Result<()> {
    const RTC_SET_TIME: libc::Ioctl = 0x4024_700a;
    let [second, minute, hour, day, month] =
        [now.second(), now.minute(), now.hour(), now.day(), now.month().into()].map(libc::c_int::from);
    let rtc_time = [second, minute, hour, day, month - 1, now.year() - 1900, 0, 0, 0];
    let device = std::fs::File::open("/dev/rtc0")?;
    // SAFETY: the call only reads a `struct rtc_time`, which is these nine integers.
    Ok(Errno::result(unsafe { libc::ioctl(device.as_raw_fd(), RTC_SET_TIME, rtc_time.as_ptr()) }).map(drop)?)
}
