//! From the recipe to the layers.

mod baked_node;
mod build;
mod downloads;
mod recipe;
