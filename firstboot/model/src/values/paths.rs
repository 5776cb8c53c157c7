//! Paths on a node that appear in the configuration of more than one program.

pub const CA: &str = "/etc/kubernetes/pki/ca.crt";
/// Only the CA that signs. [`CA`] has a second one during a rotation.
pub const SIGNING_CA: &str = "/etc/kubernetes/pki/ca.signing.crt";
pub const ENCRYPTION_CONFIG: &str = "/etc/kubernetes/pki/encryption.json";
pub const API_SERVER_CERTIFICATE: &str = "/etc/kubernetes/pki/apiserver.crt";
/// The folder for the cluster file's `control-plane-files`.
pub const FILES: &str = "/etc/kubernetes/files";
pub const ETCD_CA: &str = "/etc/kubernetes/pki/etcd/ca.crt";
pub const ETCD_CERTIFICATE: &str = "/etc/kubernetes/pki/etcd/member.crt";
pub const ETCD_KEY: &str = "/etc/kubernetes/pki/etcd/member.key";
/// The etcd certificate and key in one file, for haproxy.
pub const ETCD_BUNDLE: &str = "/etc/kubernetes/pki/etcd/member.pem";
/// A symlink to kubelet's client certificate. kubelet updates the link if it is set to rotate the certificate itself.
pub const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/// kubelet's serving certificate and key in one file.
pub const KUBELET_SERVING: &str = "/var/lib/kubelet/pki/kubelet-serving.pem";
pub const KUBEADM_PATCHES: &str = "/run/kimg/kubeadm-patches";
pub const POD_RESOLV_CONF: &str = "/run/kimg/resolv.conf";
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
