//! Waits for a condition or a file lock, and reports why it is still waiting.

use std::{
    fs::{File, TryLockError},
    io, thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{interrupt, report};

/// A wait that is over sooner is not mentioned.
const UNNOTICED: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// An error that trying again cannot cure. It ends the wait at once.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Final(pub anyhow::Error);

/// Repeats `attempt` until it succeeds. Its errors say what is still missing.
///
/// `limit` counts from the first failure, so a first attempt that hangs for longer is still repeated.
pub fn until<T>(what: &str, limit: Duration, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    polling(Duration::from_millis(500), what, limit, attempt)
}

/// Like [`until`], starting with this pause between attempts. The pause grows with the wait.
pub fn polling<T>(pause: Duration, what: &str, limit: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let (mut first_failure, mut task) = (None, None);
    loop {
        let why = match attempt().map_err(anyhow::Error::downcast) {
            Ok(value) => return Ok(value),
            Err(Ok(Final(error))) => return Err(error),
            Err(Err(why)) => why,
        };
        let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
        if waited >= limit {
            return Err(why.context(format!("gave up waiting for {what} after {} s", limit.as_secs())));
        }
        if waited >= UNNOTICED {
            task.get_or_insert_with(|| report::begin(&format!("waiting for {what}"))).set_state(&format!("{why:#}"));
        }
        interrupt::check()?;
        thread::sleep((waited / 30).min(LONGEST_PAUSE).max(pause));
    }
}

/// Takes an exclusive lock on `file`. If that means waiting, reports "waiting for `owner`".
pub fn for_lock(file: &File, owner: &str) -> io::Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => report::step(&format!("waiting for {owner}"), || file.lock()),
        outcome => Ok(outcome?),
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{anyhow, ensure};

    use super::*;

    #[test]
    fn it_ends_with_success_with_a_final_error_or_with_the_last_reason() {
        let outcome = |limit, attempt: &dyn Fn(u32) -> Result<()>| {
            let mut count = 0;
            let outcome = polling(Duration::ZERO, "etcd", limit, || {
                count += 1;
                attempt(count)
            });
            (count, outcome.map_err(|error| format!("{error:#}")))
        };
        let third = |count| {
            ensure!(count == 3, "no leader");
            Ok(())
        };
        assert_eq!(outcome(Duration::MAX, &third), (3, Ok(())));
        let hangs_once = |count| {
            thread::sleep(Duration::from_millis(if count == 1 { 20 } else { 0 }));
            third(count + 1)
        };
        assert_eq!(outcome(Duration::from_millis(10), &hangs_once), (2, Ok(())));
        assert_eq!(outcome(Duration::ZERO, &third), (1, Err("gave up waiting for etcd after 0 s: no leader".into())));
        assert_eq!(outcome(Duration::MAX, &|_| Err(Final(anyhow!("refused")).into())), (1, Err("refused".into())));
    }
}
