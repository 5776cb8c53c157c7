//! Compares a node's clock with the control planes'. A node without a time server follows them.

use time::Duration;

use crate::values::{
    name::Name,
    problem::{Code, Problem},
};

/// A smaller difference is left alone.
const SMALLEST_STEP: Duration = Duration::milliseconds(500);
/// A larger difference is named.
const TOLERANCE: Duration = Duration::seconds(2);
/// A larger step could expire certificates, so one control plane's word is not enough for it.
const LARGEST_UNCONFIRMED_STEP: Duration = Duration::minutes(10);

/// A control plane's clock, compared with this node's.
#[derive(Clone, Debug, PartialEq)]
pub struct Offset {
    pub name: Name,
    pub ahead: Duration,
    pub is_synchronised: bool,
}

pub struct OwnClock {
    pub is_synchronised: bool,
    /// Whether a time server has had the time to answer.
    pub has_waited: bool,
    /// The time since the seed was written, by this clock.
    pub age_of_seed: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    InStep,
    Follow(Offset),
    Skewed(Problem),
}

/// `offsets` are of the control planes that have answered, and include this node if it is one of the `declared`.
pub fn judge(own: &OwnClock, mut offsets: Vec<Offset>, declared: usize) -> Verdict {
    let is_before_seed = |ahead| own.age_of_seed + ahead < -LARGEST_UNCONFIRMED_STEP;
    offsets.retain(|it| it.is_synchronised || !is_before_seed(it.ahead));
    if offsets.iter().any(|it| it.is_synchronised) {
        offsets.retain(|it| it.is_synchronised);
    }
    // All nodes pick the median, and so end up with one time.
    offsets.sort_by_key(|it| it.ahead);
    let Some(median) = offsets.get(offsets.len() / 2).filter(|it| it.ahead.abs() > SMALLEST_STEP) else {
        return Verdict::InStep;
    };
    let agreeing = offsets.iter().filter(|it| (it.ahead - median.ahead).abs() < LARGEST_UNCONFIRMED_STEP).count();
    let is_confirmed =
        median.ahead.abs() < LARGEST_UNCONFIRMED_STEP || median.is_synchronised || agreeing * 2 > declared;
    if !own.is_synchronised && (is_before_seed(Duration::ZERO) || own.has_waited && is_confirmed) {
        return Verdict::Follow(median.clone());
    }
    if median.ahead.abs() <= TOLERANCE {
        return Verdict::InStep;
    }
    let side = if median.ahead.is_positive() { "behind" } else { "ahead of" };
    let cause = format!("the clock is {} s {side} that of {}", median.ahead.whole_seconds().abs(), median.name);
    let remedy = "Give all nodes the same time servers under `ntp`, or set the clock that is wrong";
    Verdict::Skewed(Problem::new(Code::ClockSkew, cause, remedy).into_warning())
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;
    const ALONE: OwnClock = OwnClock { is_synchronised: false, has_waited: true, age_of_seed: Duration::days(30) };

    /// Each offset is in seconds, and an odd one is that of a synchronised clock.
    fn verdict(own: &OwnClock, offsets: &[i64]) -> String {
        let offset = |seconds: &i64| Offset {
            name: "cp".parse().unwrap(),
            ahead: Duration::seconds(*seconds),
            is_synchronised: seconds % 2 != 0,
        };
        match judge(own, offsets.iter().map(offset).collect(), 3) {
            Verdict::InStep => "in step".to_owned(),
            Verdict::Follow(offset) => offset.ahead.whole_seconds().to_string(),
            Verdict::Skewed(problem) => problem.cause,
        }
    }

    #[test]
    fn a_node_without_a_time_server_follows_the_median_and_prefers_a_synchronised_clock() {
        assert_eq!(
            [&[][..], &[0, 8, -90], &[40, 20, 30], &[20, 30, -7]].map(|it| verdict(&ALONE, it)),
            ["in step", "in step", "30", "-7"]
        );
    }

    #[test]
    fn a_node_with_a_time_server_only_names_the_skew() {
        let synchronised = OwnClock { is_synchronised: true, ..ALONE };
        assert_eq!(
            [verdict(&synchronised, &[-30]), verdict(&synchronised, &[2])],
            ["the clock is 30 s ahead of that of cp", "in step"]
        );
        assert_eq!(verdict(&OwnClock { has_waited: false, ..ALONE }, &[30]), "the clock is 30 s behind that of cp");
    }

    #[test]
    fn a_large_step_needs_a_majority_unless_the_clock_is_known_to_be_wrong() {
        assert!(verdict(&ALONE, &[0, DAY]).contains("behind"));
        assert_eq!([verdict(&ALONE, &[DAY, DAY]), verdict(&ALONE, &[-90 * DAY; 3])], ["86400", "in step"]);
        let reset = OwnClock { has_waited: false, age_of_seed: -Duration::DAY, ..ALONE };
        assert_eq!(verdict(&reset, &[0, 0, DAY]), "86400");
    }
}
