//! The inputs from which a node's configuration is generated.

use std::net::IpAddr;

use ipnet::IpNet;

use super::address::Interface;
use crate::{
    decisions::cluster::components::Scope,
    formats::{
        image::Image,
        node::{Components, NodeConfig},
        pki::{Grant, Subject},
    },
    values::{
        cloud::ProviderId,
        name::{Host, Name},
        profile::Profile,
        roles::Role,
        secret::Secret,
    },
};

/// Everything that a node needs to know to configure its components.
#[derive(Clone, Debug)]
pub struct Plan {
    pub name: Name,
    /// The interface that has the node's address.
    pub interface: Interface,
    pub grant: Grant,
    pub config: NodeConfig,
    pub image: Image,
    /// The machine's id, as its platform gives it.
    pub instance: Option<ProviderId>,
    pub in_container: bool,
    /// Whether the API server has taken minutes to start on this machine, as on an emulated CPU.
    pub is_slow: bool,
}

impl Plan {
    pub fn address(&self) -> IpAddr {
        self.interface.address.addr()
    }

    pub fn has(&self, role: Role) -> bool {
        self.grant.roles.has(role)
    }

    /// Returns the id for the Node: the one in kubelet's settings, or with a cloud provider the machine's own.
    pub fn provider_id(&self) -> Option<ProviderId> {
        let given = self.components().kubelet.get("providerID").and_then(|id| id.as_str()?.parse().ok());
        given.or_else(|| self.config.cloud_provider.and(self.instance.clone()))
    }

    pub fn certificate_lifetime(&self) -> time::Duration {
        self.config.cluster.certificate_lifetime.0
    }

    /// Returns the recipe's component settings, overridden by the profile's and then by the seed's.
    pub fn components(&self) -> Components {
        let of_profile = self.config.profile.map(Profile::components).unwrap_or_default();
        self.image.components.clone().overlaid(&of_profile).overlaid(&self.config.components)
    }

    /// Returns warnings about the node's component settings. They are not errors, because an earlier release accepted
    /// them.
    pub fn component_faults(&self) -> Vec<String> {
        let scope = Scope { cluster: None, kubernetes: Some(self.image.kubernetes.version), roles: &self.grant.roles };
        scope.faults(&self.components()).iter().map(ToString::to_string).collect()
    }

    /// Returns the subject of the one certificate that etcd uses as server, peer and gateway, and the API server uses
    /// as etcd's client.
    pub fn etcd_subject(&self) -> Subject {
        let mut hosts =
            vec![Host::Dns(self.name.to_string()), Host::Ip(self.address()), Host::Ip([127, 0, 0, 1].into())];
        hosts.extend(self.grant.holder.address().filter(|host| host.ip().is_none()).cloned());
        Subject { common_name: self.name.to_string(), organization: None, is_client: true, hosts }
    }

    pub fn proxy_environment(&self) -> Vec<(&'static str, Secret)> {
        let neighbours = [self.name.to_string(), IpNet::trunc(&self.interface.address).to_string()];
        self.config.proxy.iter().flat_map(|proxy| proxy.environment(&self.config.cluster, &neighbours)).collect()
    }
}
