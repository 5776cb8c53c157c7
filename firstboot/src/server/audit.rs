//! Logs what people and jobs ask of this node, and what they are refused.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use kimg_model::{api::routes::Route, formats::pki::Holder};

use crate::admission::Caller;

/// How long a repeat of a refusal or of a polled read is not logged.
const QUIET: Duration = Duration::from_mins(10);
const LONGEST_PATH: usize = 100;

#[derive(Default)]
pub struct Audit(Mutex<BTreeMap<String, Instant>>);

impl Audit {
    /// Returns the line to log, if any. `route` is `None` for a request that is refused.
    pub fn line(
        &self,
        caller: &Caller,
        method: &str,
        path: &str,
        route: Option<Route>,
        now: Instant,
    ) -> Option<String> {
        let who = match &caller.grant.holder {
            Holder::Operator => format!("the cluster folder at {}", caller.source),
            Holder::Delegate { name, role, .. } => format!("{name} ({role}) at {}", caller.source),
            Holder::Node { .. } | Holder::Pool { .. } => return None,
        };
        if route.is_none_or(Route::is_polled) {
            let mut logged = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            logged.retain(|_, at| now - *at < QUIET);
            let key = format!("{who} {:?}", route.map(|route| route as u8));
            if logged.contains_key(&key) {
                return None;
            }
            logged.insert(key, now);
        }
        let request = String::from_iter(format!("{method} {path}").chars().take(LONGEST_PATH));
        Some(format!("audit: {who} {} {request}", if route.is_some() { "called" } else { "was refused" }))
    }
}

#[cfg(test)]
mod tests {
    use kimg_model::formats::pki::Grant;

    use super::*;

    #[test]
    fn every_change_is_logged_and_a_read_or_a_refusal_only_now_and_then() {
        let holder = Holder::Delegate { name: "ada".parse().unwrap(), role: "operator".parse().unwrap(), serial: 1 };
        let grant = Grant { holder, ..Grant::operator(0, time::OffsetDateTime::UNIX_EPOCH) };
        let (caller, audit, start) = (Caller { grant, source: [10, 0, 0, 5].into() }, Audit::default(), Instant::now());
        let line = |route, minutes| audit.line(&caller, "POST", "/v1/x", route, start + Duration::from_mins(minutes));
        assert_eq!(line(Some(Route::Power), 0).unwrap(), "audit: ada (operator) at 10.0.0.5 called POST /v1/x");
        let routes = [Some(Route::Power), Some(Route::TakeSnapshot), Some(Route::Status), None];
        let logged = [0, 9, 11].map(|minutes| routes.map(|route| line(route, minutes).is_some()));
        assert_eq!(logged, [[true; 4], [true, true, false, false], [true; 4]]);
    }
}
