//! The types that describe a route of the node API.

use std::fmt;

use serde::Serialize;

use crate::{
    formats::pki::{Grant, Holder},
    values::{credential_role::CredentialRole, roles::Role},
};

/// A route as a type, so that the compiler checks that client and server agree on its request and response.
///
/// Both are JSON unless they are a [`Stream`]. A request of `()` has no body.
pub trait Endpoint {
    type Request;
    type Response;
    const METHOD: Method;
    /// The URL path. If it ends in `/`, the request is appended to it as text.
    const PATH: &str;
}

/// A body of raw bytes of any size, which are passed on as they arrive.
pub struct Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Get,
    Post,
    Put,
}

/// Who may call a route, judged by the grant in the caller's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only whoever has the cluster folder. These routes need its keys or its record of the cluster.
    Owner,
    /// Each of these three includes the owner, and the delegates with that role or a higher one.
    Operator,
    Backup,
    Reader,
    EtcdNodes,
    Workers,
    Nodes,
}

/// Encodes a request as JSON. The body is empty for `()`.
pub fn json_body(request: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(request).map(|json| if json == b"null" { Vec::new() } else { json })
}

impl Method {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Post => "POST",
            Self::Put => "PUT",
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Access {
    pub fn allows(self, caller: &Grant) -> bool {
        match self {
            Self::Owner => caller.holder == Holder::Operator,
            Self::Operator => caller.holder.role() >= Some(CredentialRole::Operator),
            Self::Backup => caller.holder.role() >= Some(CredentialRole::Backup),
            Self::Reader => caller.holder.role() >= Some(CredentialRole::Reader),
            Self::EtcdNodes => caller.roles.has(Role::Etcd),
            Self::Workers => caller.roles.has(Role::Worker),
            Self::Nodes => caller.holder.is_node(),
        }
    }
}
