//! When manifests are applied, what may be pruned, and what the API server's answers mean.

mod answers;
mod difference;
mod ledger;
mod problems;
mod pruning;
#[cfg(test)]
mod tests;

pub use self::{
    answers::{defines, is_outdated_job, is_undecided, refusal, unknown_kind},
    difference::changed_fields,
    ledger::{IMAGE_MANAGER, LEDGER, Ledger, Pass, Source, nodes_behind},
    pruning::is_replaced,
};
