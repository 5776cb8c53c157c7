//! When a node's certificates are renewed.

use std::fmt;

use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use super::certificate::{BACKDATING, inspect};
use crate::values::problem::{Code, Problem};

/// The longest time slot for one node's renewal. It is far more than a control plane needs to restart.
const LONGEST_TURN: Duration = Duration::minutes(20);
/// How early a node warns about the expiry of a certificate that only the operator can replace.
const WARNING_PERIOD: Duration = Duration::days(90);

/// The name and expiry time of a certificate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expiry {
    pub certificate: String,
    #[serde(with = "time::serde::rfc3339")]
    pub at: OffsetDateTime,
}

impl Expiry {
    pub fn of(certificate: &str, pem: &str) -> Option<Self> {
        Some(Self { certificate: certificate.to_owned(), at: super::certificate::expiry(pem)? })
    }

    /// Returns a problem if a certificate that the node renews itself should have been renewed by now.
    pub fn overdue(&self, lifetime: Duration, now: OffsetDateTime) -> Option<Problem> {
        let remedy = "The node keeps trying to renew it; fix its other problems, and check its clock";
        (self.at - now < lifetime / 8).then(|| self.problem(Code::CertificateExpiring, remedy, now))
    }

    /// Returns a problem if a certificate from the cluster folder expires soon.
    pub fn near(&self, now: OffsetDateTime) -> Option<Problem> {
        let remedy = "The node cannot renew this certificate itself; run `kimg cluster rotate all`";
        (self.at - now < WARNING_PERIOD).then(|| self.problem(Code::AuthorityExpiring, remedy, now))
    }

    /// Builds the problem: a warning while the certificate is valid, and an error once it has expired.
    fn problem(&self, code: Code, remedy: &str, now: OffsetDateTime) -> Problem {
        let problem = Problem::new(code, self.to_string(), remedy).about(&self.certificate);
        if now < self.at { problem.into_warning() } else { problem }
    }

    /// Formats the expiry time to the minute, in UTC.
    pub fn moment(&self) -> String {
        let at = self.at.to_utc();
        format!("{} {:02}:{:02}", at.date(), at.hour(), at.minute())
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the certificate `{}` expires at {} UTC", self.certificate, self.moment())
    }
}

/// A node's position among the control planes, which take turns to renew so that their API servers do not restart
/// together.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub place: usize,
    pub of: usize,
}

impl Turn {
    pub const ALONE: Self = Self { place: 0, of: 1 };

    /// Whether this node may start renewing now. Turns are time slots on the clock, so nodes need not coordinate. A
    /// renewal starts only in the first quarter of its slot.
    fn has_come(self, lifetime: Duration, now: OffsetDateTime) -> bool {
        let nodes = i128::try_from(self.of).unwrap_or(1);
        if nodes <= 1 {
            return true;
        }
        let length = (lifetime.whole_nanoseconds() / 4 / nodes).clamp(1, LONGEST_TURN.whole_nanoseconds());
        let now = now.unix_timestamp_nanos();
        usize::try_from(now / length % nodes) == Ok(self.place) && now % length < length / 4
    }
}

/// Whether the certificate is not valid yet, which happens after a clock that ran ahead is corrected.
fn is_not_yet_valid(left: Duration, lifetime: Duration) -> bool {
    left > lifetime + BACKDATING
}

/// Whether a running node should renew a certificate now: normally in its first turn after half the lifetime.
pub fn is_due(end: OffsetDateTime, lifetime: Duration, turn: Turn, now: OffsetDateTime) -> bool {
    let left = end - now;
    is_not_yet_valid(left, lifetime) || left < lifetime / 4 || left < lifetime / 2 && turn.has_come(lifetime, now)
}

/// Whether a starting agent may keep a certificate. This is stricter than [`is_due`], so that one restart renews all
/// certificates that are nearly due.
pub fn is_fresh(end: OffsetDateTime, lifetime: Duration, now: OffsetDateTime) -> bool {
    end - now > lifetime * 3 / 4 && !is_not_yet_valid(end - now, lifetime)
}

/// Returns the lifetime that a certificate was issued with. For a worker, the control plane chose it.
pub fn lifetime_of(pem: &str) -> Option<Duration> {
    inspect(pem, |certificate| {
        let validity = certificate.validity();
        Some(validity.not_after.to_datetime() - validity.not_before.to_datetime() - BACKDATING)
    })
}

#[cfg(test)]
mod tests {

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::decisions::cluster::tests::now;

    #[test]
    fn an_expiring_certificate_is_a_warning_and_an_expired_one_an_error() {
        let ending_in = |left| Expiry { certificate: "kubelet".to_owned(), at: now() + left };
        let is_error = |left| ending_in(left).overdue(Duration::WEEK, now()).unwrap().is_error();
        assert!(!is_error(Duration::HOUR) && is_error(-Duration::HOUR));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn nodes_that_started_together_renew_apart_and_in_time(
            hours in 1..9000i64, offset in 0..100_000i64, of in 2..=5usize,
        ) {
            let (lifetime, issued) = (Duration::hours(hours), now() + Duration::seconds(offset));
            let renewal = |place| {
                let moments = (0..).map(|step| issued + lifetime / 2 + Duration::seconds(5 * step));
                moments.into_iter().find(|now| is_due(issued + lifetime, lifetime, Turn { place, of }, *now)).unwrap()
            };
            let mut renewals: Vec<_> = (0..of).map(renewal).collect();
            renewals.sort();
            prop_assert!(renewals.windows(2).all(|pair| pair[1] - pair[0] > Duration::minutes(2)), "{renewals:?}");
            prop_assert!(renewals[of - 1] <= issued + lifetime * 3 / 4 + Duration::seconds(5));
        }

        #[test]
        fn a_restart_for_a_due_certificate_never_keeps_it(left in -500..5000i64, lifetime in 60..400i64) {
            let (end, lifetime) = (now() + Duration::seconds(left), Duration::seconds(lifetime));
            prop_assert!(!(is_due(end, lifetime, Turn::ALONE, now()) && is_fresh(end, lifetime, now())));
            prop_assert!(is_fresh(now() + lifetime, lifetime, now()));
        }
    }
}
