//! Spaces out the requests to a large cluster. A thousand TLS handshakes at once would take this machine longer than a
//! node is given to answer. A limit on open requests would not do, because nodes that are off would hold up the rest.

use std::{
    sync::{Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

const GAP: Duration = Duration::from_millis(5);
/// How many requests may start together.
const BURST: u32 = 100;

/// The time until which the requests so far would have started, had each waited for its gap.
#[derive(Default)]
pub struct Pace(Mutex<Option<Instant>>);

impl Pace {
    pub fn wait_for_turn(&self) {
        thread::sleep(self.book(Instant::now()));
    }

    fn book(&self, now: Instant) -> Duration {
        let mut booked = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let until = booked.map_or(now, |until| until.max(now)) + GAP;
        *booked = Some(until);
        (until - now).saturating_sub(GAP * BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hundred_requests_start_at_once_and_the_rest_two_hundred_a_second() {
        let (pace, start) = (Pace::default(), Instant::now());
        for now in [start, start + Duration::from_mins(1)] {
            let waits = Vec::from_iter((0..1000).map(|_| pace.book(now).as_millis()));
            assert_eq!([waits[0], waits[99], waits[100], waits[999]], [0, 0, 5, 4500]);
        }
    }
}
