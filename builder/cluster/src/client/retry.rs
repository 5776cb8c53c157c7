//! Repeats a call that was interrupted, because an agent restarts when it gets new settings or a new seed.

use std::time::Duration;

use anyhow::Result;
use kimg_base::{note, wait};
use kimg_model::values::{
    name::Name,
    problem::{Code, Problem},
};

/// Long enough for a reboot.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// `call` must be safe to repeat. A node's refusal is final.
pub fn call<T>(node: &Name, call: impl FnMut() -> Result<T>) -> Result<T> {
    within(TIMEOUT, node, call)
}

pub fn within<T>(limit: Duration, node: &Name, mut call: impl FnMut() -> Result<T>) -> Result<T> {
    let mut is_first = true;
    wait::until(&format!("{node} to answer"), limit, || match call() {
        Err(error) if !is_transient(&error) => Err(wait::Final(error).into()),
        Err(error) if std::mem::take(&mut is_first) => {
            note!("the call to {node} was interrupted ({error:#}); trying again");
            Err(error)
        }
        outcome => outcome,
    })
}

fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Problem>().is_none_or(|problem| problem.code == Code::NotReady)
}

#[cfg(test)]
mod tests {

    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_broken_connection_is_tried_again_and_a_refusal_is_not() {
        let problem = |code: &str| Err(Problem::new(code.into(), "", "").into());
        let mut outcomes =
            vec![Ok(2), problem("snapshot-unusable"), problem("not-ready"), Ok(1), Err(anyhow!("reset"))];
        let mut attempt = || call(&"cp1".parse().unwrap(), || outcomes.pop().unwrap());
        assert_eq!(attempt().unwrap(), 1);
        assert_eq!(attempt().unwrap_err().downcast::<Problem>().unwrap().code.to_string(), "snapshot-unusable");
        assert_eq!(outcomes.len(), 1);
    }
}
