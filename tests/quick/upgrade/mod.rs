//! Files that were written by a newer kimg.

mod deltas;
mod newer_formats;
