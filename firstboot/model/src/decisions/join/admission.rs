//! Decides whether a node may join, and issues its kubelet certificates.

use std::net::IpAddr;

use time::{Duration, OffsetDateTime};

use crate::{
    api::join::{Certificates, Request, Revocations, check_credential, user_name},
    formats::{
        node::ClusterFacts,
        pki::{self, Grant, Holder, Identity, Subject, Trusted},
    },
    values::{
        cloud::ProviderId,
        name::{Host, Name},
        problem::{Code, Problem},
        roles::Role,
        version::Version,
    },
};

impl Request {
    /// Whether this renews the certificates of an admitted Node. A Node that its kubelet registered again does not
    /// count, so deleting the Node ends the renewals.
    fn is_renewal_of_admitted_node(&self, seen: &Observed) -> bool {
        seen.existing_node.is_some_and(|node| node.was_admitted && node.address == self.address)
            && self.is_signed_by_old_key(&seen.kubernetes_cas)
    }
}

/// How many minor versions a kubelet, and another API server, may be behind the API server.
pub(crate) const KUBELET_SKEW: u32 = 3;
const CONTROL_PLANE_SKEW: u32 = 1;

/// The Node object that already has the requested name.
#[derive(Clone, Copy, Debug)]
pub struct ExistingNode {
    pub address: IpAddr,
    pub is_ready: bool,
    /// False for a Node that a kubelet registered by itself.
    pub was_admitted: bool,
}

/// The facts that the control plane observes itself, rather than takes from the request.
#[derive(Clone, Debug)]
pub struct Observed<'a> {
    pub cluster: &'a ClusterFacts,
    pub kubernetes_cas: Trusted,
    pub kubernetes: Version,
    pub now: OffsetDateTime,
    /// The address that the connection came from.
    pub source: IpAddr,
    /// The IP addresses that the address in the credential resolves to.
    pub declared: Vec<IpAddr>,
    /// The addresses of control planes, of etcd members, and of Ready nodes with other names.
    pub occupied: Vec<IpAddr>,
    pub revocations: Revocations,
    pub existing_node: Option<ExistingNode>,
    /// Another admitted Node that has the request's provider id.
    pub claimed_by: Option<String>,
}

/// Returns the name of a pool worker. It starts with the pool's name, so it cannot collide with a declared node.
pub fn pool_node_name(pool: &Name, hostname: Option<&Name>, address: IpAddr) -> Result<Name, String> {
    let own = hostname.and_then(|name| name.as_str().split('.').next()).map(str::to_owned);
    let own = own.unwrap_or_else(|| address.to_string().replace(['.', ':'], "-"));
    if own.starts_with(&format!("{pool}-")) { own.parse() } else { format!("{pool}-{own}").parse() }
}

/// Returns the name by which a cloud's controller finds a pool's worker. EC2's takes the instance id with any domain.
/// The others take the machine's own name, so that must start with the pool's.
pub fn cloud_node_name(pool: &Name, hostname: Option<&Name>, id: Option<&ProviderId>) -> Result<Name, Problem> {
    let own = hostname.and_then(|name| name.as_str().split('.').next()).unwrap_or_default();
    let name = id.and_then(ProviderId::ec2_instance).map_or(own.to_owned(), |instance| format!("{instance}.{pool}"));
    name.parse().ok().filter(|name| Holder::Pool { name: pool.clone() }.covers(name)).ok_or_else(|| {
        let cause = format!("this machine is named {own:?}, and its Node must have that name but start with `{pool}-`");
        Problem::new(Code::InstanceMisnamed, cause, format!("Create the pool's machines with names such as {pool}-1"))
    })
}

/// Decides whether a worker with `grant` may join under the name and address that it requests.
pub fn admit(grant: &Grant, request: &Request, seen: &Observed) -> Result<(), Problem> {
    if !request.is_renewal_of_admitted_node(seen) {
        check_credential(grant, &seen.revocations, seen.now)?;
    }
    check_identity(grant, request, seen)?;
    check_name_and_version(grant, request, seen.kubernetes, seen.existing_node)
}

fn check_identity(grant: &Grant, request: &Request, seen: &Observed) -> Result<(), Problem> {
    let Request { name, address, .. } = request;
    let is_api_name = seen.cluster.api_names.contains(&Host::Dns(name.to_string()));
    // EC2's controller would otherwise find another machine by the name.
    let instance = request.provider_id.as_ref().and_then(ProviderId::ec2_instance);
    let is_own_instance = name.as_str().split_once('.').is_none_or(|(named, _)| instance == Some(named));
    let (name_fits, address_fits) = match &grant.holder {
        Holder::Operator | Holder::Delegate { .. } => (false, false),
        Holder::Node { name: own, .. } => (own == name, seen.declared.contains(address)),
        pool @ Holder::Pool { .. } => (
            pool.covers(name) && !is_api_name && is_own_instance,
            !is_reserved(*address, seen.cluster) && !seen.occupied.contains(address),
        ),
    };
    if !name_fits || !address_fits || !grant.roles.has(Role::Worker) {
        let cause = format!("the credential of {} does not allow a worker {name} at {address}", grant.holder.name());
        return Err(Problem::new(Code::JoinNotAllowed, cause, "Give the node its own seed"));
    }
    if let Some((id, owner)) = request.provider_id.as_ref().zip(seen.claimed_by.as_ref()) {
        let remedy = format!("If this machine used to be {owner}, run `kubectl delete node {owner}`");
        return Err(Problem::new(
            Code::ProviderIdTaken,
            format!("the Node {owner} already has the provider id {id}"),
            remedy,
        ));
    }
    if *address != seen.source {
        let cause = format!("{name} says that it is {address}, but its request came from {}", seen.source);
        return Err(Problem::new(
            Code::JoinNotAllowed,
            cause,
            "Nodes must reach each other without address translation",
        ));
    }
    Ok(())
}

/// Whether a serving certificate for this address would let a worker impersonate the API server.
fn is_reserved(address: IpAddr, cluster: &ClusterFacts) -> bool {
    let IpAddr::V4(v4) = address else { return true };
    let host = Host::Ip(address);
    v4.is_loopback()
        || cluster.vip == Some(v4)
        || cluster.service_subnet.contains(&v4)
        || cluster.pod_subnet.contains(&v4)
        || cluster.api_names.contains(&host)
}

/// Checks that the node's name is free and its Kubernetes version is compatible. Control planes check themselves too.
pub fn check_name_and_version(
    grant: &Grant,
    request: &Request,
    cluster: Version,
    existing_node: Option<ExistingNode>,
) -> Result<(), Problem> {
    let Request { name, kubernetes: own, .. } = request;
    let (behind, ahead) =
        if grant.roles.has(Role::ControlPlane) { (CONTROL_PLANE_SKEW, CONTROL_PLANE_SKEW) } else { (KUBELET_SKEW, 0) };
    let (oldest, newest) = (cluster.minor.saturating_sub(behind), cluster.minor.saturating_add(ahead));
    if own.major != cluster.major || !(oldest..=newest).contains(&own.minor) {
        let (code, word) = if *own > cluster { (Code::ImageTooNew, "new") } else { (Code::ImageTooOld, "old") };
        let cause = format!("this image's Kubernetes {own} is too {word} for the cluster, which runs {cluster}");
        let major = cluster.major;
        return Err(Problem::new(
            code,
            cause,
            format!("Boot an image with Kubernetes {major}.{oldest} to {major}.{newest}"),
        ));
    }
    // A declared node may change its address, because the operator signed the new one. A pool's credential has no
    // address.
    let may_replace = |old: ExistingNode| !old.is_ready && matches!(grant.holder, Holder::Node { .. });
    match existing_node {
        Some(old) if old.address != request.address && !may_replace(old) => {
            let place = old.address;
            let remedy =
                format!("Give this machine another name or, once the other is gone, run `kubectl delete node {name}`");
            Err(Problem::new(Code::NameTaken, format!("the cluster already has a node {name}, at {place}"), remedy))
        }
        _ => Ok(()),
    }
}

/// Issues kubelet's client and serving certificates, which are valid only for the node's own name and address.
pub fn certify(
    ca: &Identity,
    request: &Request,
    now: OffsetDateTime,
    lifetime: Duration,
) -> Result<Certificates, pki::Error> {
    let client = Subject::client(user_name(&request.name), "system:nodes");
    let hosts = vec![Host::Dns(request.name.to_string()), Host::Ip(request.address)];
    let serving = Subject { is_client: false, hosts, ..client.clone() };
    Ok(Certificates {
        client: ca.certify(&request.public_key, &client, now, lifetime)?,
        serving: ca.certify(&request.public_key, &serving, now, lifetime)?,
    })
}
