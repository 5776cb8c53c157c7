//! Clusters that were made by an earlier release.

mod day_two;
mod isolation;
mod round_trip;
