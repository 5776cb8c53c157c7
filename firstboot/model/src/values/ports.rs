//! The ports that nodes use.

pub const API_SERVER: u16 = 6443;
pub const ETCD_CLIENT: u16 = 2379;
pub const ETCD_PEER: u16 = 2380;
pub const KUBELET: u16 = 10250;
pub const KUBELET_HEALTH: u16 = 10248;
pub const CONTROLLER_MANAGER: u16 = 10257;
pub const SCHEDULER: u16 = 10259;
/// The node API, which the agent serves under mutual TLS.
pub const AGENT: u16 = 7440;
/// The routes for Prometheus, on a port of their own because pods cannot reach [`AGENT`].
pub const METRICS: u16 = 7442;
/// Where pods' requests to a cloud's metadata service are filtered, with `cloud-provider`.
pub const METADATA_RELAY: u16 = 7443;
/// A load balancer on loopback that forwards to a healthy API server.
pub const API_BALANCER: u16 = 7445;
/// A load balancer on a control plane's loopback that forwards to a healthy etcd member.
pub const ETCD_BALANCER: u16 = 7446;
/// Relays on a control plane's loopback that forward to the HTTP and HTTPS proxies and add their passwords.
pub const PROXY_RELAYS: [u16; 2] = [7447, 7448];
/// UDP, for the built-in pod network.
pub const VXLAN: u16 = 4789;
/// UDP, for the built-in pod network with `pod-encryption`. It is not the usual 51820, which a user's own VPN may have.
pub const WIREGUARD: u16 = 7441;
/// The first and the last port that Kubernetes gives to NodePort Services by default.
pub const NODE_PORTS: (u16, u16) = (30000, 32767);
