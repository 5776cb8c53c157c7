//! Builds that start from an empty cache, or from other sources and versions than the default.

mod large;
mod reproducible;
mod sources;
