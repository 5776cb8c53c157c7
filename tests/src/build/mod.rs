//! What the tests of `kimg build` share: recipes, container images, and servers on loopback.

mod helm;
mod image;
mod mirrors;
mod project;
mod registry;
mod server;
mod shop;
mod sites;

pub use self::{
    image::{Layer, Layout, digest},
    mirrors::with_sites,
    project::{Project, RECIPE},
    registry::Registry,
    server::{Reply, Request, Server},
    shop::{MIRROR, Shop, Version},
    sites::Sites,
};
