//! A control plane's side of a join: it checks the request, creates the Node and signs kubelet's certificates.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use kimg_model::{
    api::{
        join::{Certificates, Request, Revocations},
        recovery,
    },
    decisions::join::{self, AdmissionRecord, ListedNode, Observed},
    formats::{
        node::ClusterFacts,
        pki::{Grant, Identity, SealingKey, Signed, Trusted},
    },
    values::{cloud::CloudProvider, version::Version},
};
use serde_json::{Value, json};
use time::OffsetDateTime;

use crate::{
    etcd::Gateway,
    kubernetes::{
        api::{Api, CONFIG_MAPS, NODES, Written},
        nodes::View,
        objects::{ADDRESS_ANNOTATION, ConfigMap, DECLARED_ANNOTATION, Node},
    },
    system::http,
};

const REVOCATIONS: &str = "kimg-revocations";

/// The sender of a request to the node API.
pub struct Caller {
    pub grant: Grant,
    pub source: IpAddr,
}

pub struct Admission {
    pub api: Api,
    /// A client that reaches etcd through the balancer.
    pub etcd: Gateway,
    pub ca: Identity,
    pub sealing_key: SealingKey,
    pub kubernetes_cas: Trusted,
    pub cross_certificate: String,
    pub operator_cas: Trusted,
    pub cluster: ClusterFacts,
    pub kubernetes: Version,
    pub cloud_provider: Option<CloudProvider>,
}

impl Admission {
    pub fn admit(&self, caller: &Caller, request: &Request, view: &View) -> Result<Certificates> {
        let is_removed = self.exclusions()?.refuses(&caller.grant, &request.name, caller.source);
        ensure!(!is_removed, recovery::removed(&request.name));
        let peers = self
            .cluster
            .control_planes
            .iter()
            .chain(&self.cluster.etcd_members)
            .flat_map(|peer| http::resolve(&peer.address));
        let others = view
            .census
            .admitted
            .iter()
            .filter(|(name, node)| *name != request.name.as_str() && (node.is_ready || node.is_control_plane));
        let existing = self.existing(request)?;
        let seen = Observed {
            cluster: &self.cluster,
            kubernetes_cas: self.kubernetes_cas.clone(),
            kubernetes: self.kubernetes,
            now: OffsetDateTime::now_utc(),
            source: caller.source,
            declared: caller.grant.holder.address().map(http::resolve).unwrap_or_default(),
            occupied: peers.chain(others.map(|(_, node)| node.address)).collect(),
            revocations: self.revocations()?,
            claimed_by: (self.cloud_provider.and(request.provider_id.as_ref()))
                .and_then(|id| view.census.other_owner_of(id, request.name.as_str()))
                .cloned(),
            existing_node: existing
                .as_ref()
                .and_then(|node| self.listed(node).as_existing_node(view.census.has_old_control_plane)),
        };
        join::admit(&caller.grant, request, &seen)?;
        let certificates = join::certify(&self.ca, request, seen.now, self.cluster.certificate_lifetime.0)?;
        self.note_return(&request.name, &caller.grant)?;
        let written = self.write_node(&caller.grant, request, existing)?;
        ensure!(written == Written::Yes, "the node {} was changed during the join", request.name);
        Ok(certificates.with_cross_certificate(&self.cross_certificate))
    }

    /// Checks that this control plane's name and version fit the cluster. It signs its certificates itself.
    pub fn check_own_place(&self, grant: &Grant, request: &Request, cluster: Version) -> Result<()> {
        let existing_node = self.existing(request)?.and_then(|node| self.listed(&node).as_existing_node(true));
        Ok(join::check_name_and_version(grant, request, cluster, existing_node)?)
    }

    /// Admits this control plane's own Node. Returns `None` if kubelet wrote the Node at the same time.
    pub fn write_own_node(&self, grant: &Grant, request: &Request) -> Result<Option<()>> {
        let existing = self.existing(request)?;
        // If this is the last control plane of kimg 0.1, unmigrated Nodes stop counting as admitted after this.
        if existing.as_ref().is_some_and(|own| self.listed(own).is_old_control_plane()) {
            self.migrate_nodes()?;
        }
        Ok((self.write_node(grant, request, existing)? == Written::Yes).then_some(()))
    }

    /// Signs the address and UID of the workers that kimg 0.1 admitted, as long as a control plane runs kimg 0.1.
    pub fn migrate_nodes(&self) -> Result<()> {
        let nodes: Vec<_> = self.api.list::<Node>(NODES)?.iter().map(|node| self.listed(node)).collect();
        if nodes.iter().any(ListedNode::is_old_control_plane) {
            for (node, record) in nodes.iter().filter_map(|node| Some((node, node.migrated_record()?))) {
                ensure!(self.bind(node, &record)? == Written::Yes, "the node {} changed during migration", node.name);
            }
        }
        Ok(())
    }

    /// Adds revocations to the ConfigMap that every release of kimg reads, and returns the merged list.
    pub fn revoke(&self, more: &Revocations) -> Result<Revocations> {
        let (mut all, version) = self.revocations_in_api()?;
        all.merge(more);
        let object =
            json!({ "metadata": { "name": REVOCATIONS }, "data": { REVOCATIONS: serde_json::to_string(&all)? } });
        let written = self.api.write_over(CONFIG_MAPS, object, version.as_deref())?;
        ensure!(written == Written::Yes, "someone else is revoking credentials too");
        Ok(all)
    }

    pub fn revocations(&self) -> Result<Revocations> {
        let mut all = self.exclusions()?.revocations;
        all.merge(&self.revocations_in_api()?.0);
        Ok(all)
    }

    /// Returns the revocations in the ConfigMap, and its resource version.
    fn revocations_in_api(&self) -> Result<(Revocations, Option<String>)> {
        let Some(stored) = self.api.get::<ConfigMap>(&format!("{CONFIG_MAPS}/{REVOCATIONS}"))? else {
            return Ok(Default::default());
        };
        let revocations = serde_json::from_str(stored.data.get(REVOCATIONS).map_or("{}", String::as_str))?;
        Ok((revocations, Some(stored.metadata.resource_version)))
    }

    fn existing(&self, request: &Request) -> Result<Option<Node>> {
        self.api.get(&format!("{NODES}/{}", request.name))
    }

    fn listed(&self, node: &Node) -> ListedNode {
        node.listed(node.open_record(&self.kubernetes_cas))
    }

    /// Creates or updates the Node. It fails if the Node changed since it was read, so only one claim to a name wins.
    fn write_node(&self, grant: &Grant, request: &Request, mut existing: Option<Node>) -> Result<Written> {
        let declared = AdmissionRecord::new(&request.name, &self.latest_grant(grant)?, request.address)
            .for_cloud(self.cloud_provider.is_some());
        let id = request.provider_id.as_ref();
        // Without a cloud provider, the id may be the work of a controller that the user has set up by hand.
        let is_outdated =
            |node: &mut Node| self.cloud_provider.is_some() && self.listed(node).is_of_another_machine(id);
        if let Some(Node { metadata, .. }) = existing.take_if(is_outdated)
            && self.api.delete_unchanged(&format!("{NODES}/{}", request.name), &metadata.resource_version)?
                == Written::Conflict
        {
            return Ok(Written::Conflict);
        }
        let new_id = id.filter(|_| existing.as_ref().is_none_or(|node| self.listed(node).provider_id.is_none()));
        let object = |record: &AdmissionRecord, before, taints| -> Result<Value> {
            let (labels, taints) = record.replacing(before, taints);
            let annotations = json!({ ADDRESS_ANNOTATION: request.address, DECLARED_ANNOTATION: self.sign(record)? });
            let metadata = json!({ "name": request.name, "labels": labels, "annotations": annotations });
            let mut spec = json!({ "taints": taints });
            if let Some(id) = new_id {
                spec["providerID"] = json!(id);
            }
            Ok(json!({ "metadata": metadata, "spec": spec }))
        };
        if let Some(node) = existing {
            let ListedNode { uid, record, .. } = self.listed(&node);
            let object = object(&declared.bound_to(&uid, request.address), record, node.spec.taints)?;
            return self.api.write_over(NODES, object, Some(&node.metadata.resource_version));
        }
        // The UID is known only once the API server has created the Node.
        let made = self.api.create_and_get(NODES, &object(&declared, None, Vec::new())?)?;
        let Some(made) = made.map(|node| self.listed(&node)) else { return Ok(Written::Conflict) };
        self.bind(&made, &declared.bound_to(&made.uid, request.address))
    }

    /// Stores the signed record on the Node. The patch names the UID, so it fails on another Node of the same name.
    fn bind(&self, node: &ListedNode, record: &AdmissionRecord) -> Result<Written> {
        let metadata = json!({ "uid": node.uid, "annotations": { DECLARED_ANNOTATION: self.sign(record)? } });
        self.api.patch(&format!("{NODES}/{}", node.name), &json!({ "metadata": metadata }))
    }

    fn sign(&self, record: &AdmissionRecord) -> Result<String> {
        Ok(serde_json::to_string(&Signed::new(record, &self.ca)?)?)
    }
}
