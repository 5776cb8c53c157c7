//! From the recipe to the layers.

mod build;
mod downloads;
mod recipe;
