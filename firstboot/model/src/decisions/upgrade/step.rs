//! The upgrade of one node.

use crate::{
    api::update::ImageNames,
    formats::update::Release,
    values::{
        name::{Host, Name},
        roles::Roles,
    },
};

#[derive(Clone, Debug)]
pub struct NodeUpgrade {
    pub name: Name,
    pub address: Host,
    pub roles: Roles,
    pub from: Release,
    pub to: Release,
    pub drain: bool,
    /// The container images that are in use and that the update lacks. The node keeps a copy of them.
    pub kept_images: ImageNames,
    /// See [`crate::api::update::TrialRequest::is_one_way`].
    pub one_way: bool,
}
