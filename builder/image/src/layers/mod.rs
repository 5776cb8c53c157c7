//! The layers of the root file system. Each is an uncompressed tar, made from the lock and the store.

mod bake;
mod catalog;
mod containers;
mod debs;
mod drivers;
mod edit;
mod files;
mod layer;
mod manifests;
mod node;
mod os;
mod precheck;
mod runtime;
mod runtime_classes;
mod settings;
mod startable;

pub use self::{
    bake::{Baked, bake},
    layer::{Layer, Layers},
    manifests::lasting_objects,
    node::Firstboot,
    precheck::precheck,
};
