//! `kimg cluster rotate` with the keys that nodes have.

mod all_keys;
mod by_name;
