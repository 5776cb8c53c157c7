//! The paths of the files that kimg keeps on a node. Paths that the model uses too are defined there.

pub use kimg_model::values::paths::*;

// Kept across reboots and upgrades, on the state partition.

/// kimg's folder on the state partition.
pub const STATE: &str = "/var/lib/kimg";
/// The last good seed.
pub const KEPT_SEED: &str = "/var/lib/kimg/seed.json";
/// A second copy, because the kept seed may be the node's only record of its keys and settings.
pub const KEPT_SEED_SPARE: &str = "/var/lib/kimg/seed.spare";
/// The node and the cluster whose data this disk has.
pub const MEMBERSHIP: &str = "/var/lib/kimg/membership.json";
/// A hash of the labels, taints and certificate lifetime at the last join.
pub const ADMITTED: &str = "/var/lib/kimg/admitted";
/// Exists on a removed node, and contains the generation of the credential that was removed.
pub const REMOVED: &str = "/var/lib/kimg/removed";
/// How the node knows that the cluster has run. It is outside etcd's folder, which may be a disk that is missing.
pub const CLUSTER_HAS_RUN: &str = "/var/lib/kimg/cluster-has-run";
/// The control planes and etcd members that the cluster last listed.
pub const LEARNED_PEERS: &str = "/var/lib/kimg/peers.json";
/// A control plane's copy of the removals and revocations that etcd stores.
pub const EXCLUSIONS_COPY: &str = "/var/lib/kimg/exclusions.json";
/// The delegates' credentials that were revoked since the seed was written.
pub const REVOKED_DELEGATES: &str = "/var/lib/kimg/revoked-delegates.json";
/// The private key with which the node proves itself to the operator.
pub const NODE_KEY: &str = "/var/lib/kimg/node.key";
/// The node's private key for `pod-encryption`.
pub const WIREGUARD_KEY: &str = "/var/lib/kimg/wireguard.key";
/// etcd's scheduled snapshots.
pub const SNAPSHOTS: &str = "/var/lib/kimg/snapshots";
/// Snapshots that are still being written.
pub const SNAPSHOT_DRAFTS: &str = "/var/lib/kimg/snapshots/drafts";
/// etcd's data folder.
pub const ETCD_DATA: &str = "/var/lib/etcd";
/// A folder for each image in a slot, by the id of its OS, with its `/etc` and the workloads that came later.
pub const IMAGE_STATES: &str = "/var/lib/kimg/images";
/// The staged update, the conditions of its trial, and why the trial failed.
pub const UPDATE_RECORD: &str = "/var/lib/kimg/update.json";
/// The manifest of the last update that the node has received, and where its bytes are.
pub const RECEIVED_UPDATE: &str = "/var/lib/kimg/received-update.json";
/// What `early-boot` mounts on [`CONTAINERD_DATA`].
pub const CONTAINERD_STATE: &str = "/var/lib/kimg/containerd";
/// Exists once containerd's data is on a disk of its own.
pub const CONTAINERD_IS_ON_DISK: &str = "/var/lib/kimg/containerd-on-disk";
/// The id of the image on trial. It is plain text, because `kimg-trial.service` reads it too.
pub const TRIAL_IMAGE: &str = "/var/lib/kimg/trial-image";
/// Makes `early-boot` erase the state partition at the next boot.
pub const RESET_REQUEST: &str = "/var/lib/kimg-reset";
/// Created by the operator, to have data moved to its disk at the next boot.
pub const MOVE_REQUEST: &str = "/var/lib/kimg/move-data-to-disks";
/// The upper layer of the overlay on `/opt`.
pub const OPT_CHANGES: &str = "/var/lib/kimg/opt";
/// containerd's data.
pub const CONTAINERD_DATA: &str = "/var/lib/containerd";
/// Where a disk for containerd is mounted.
pub const CONTAINERD_DISK: &str = "/var/lib/containerd-disk";
/// The seed's commands, as scripts.
pub const SCRIPTS: &str = "/var/lib/kimg/scripts";
/// The output of those commands, at cloud-init's path. It may contain secrets, so it stays out of the journal.
pub const SCRIPTS_LOG: &str = "/var/log/cloud-init-output.log";
/// The file that older scripts for cloud-init poll for.
pub const BOOT_FINISHED: &str = "/var/lib/cloud/instance/boot-finished";
/// Which steps were applied to this machine.
pub const MACHINE_STAMPS: &str = "/var/lib/kimg/applied";
/// The client certificate and key that kimg gives kubelet.
pub const KUBELET_FIRST_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-first.pem";

// In `/etc`, which is separate for each image.

/// Which steps were applied to this image's `/etc`.
pub const IMAGE_STAMPS: &str = "/etc/kimg/applied";
/// What seeds have granted to each user. It follows the accounts through upgrades and rollbacks.
pub const ACCOUNT_GRANTS: &str = "/etc/kimg/accounts.json";
/// The time zone that a seed last set. It follows `/etc/localtime` through upgrades.
pub const TIME_ZONE_RECORD: &str = "/etc/kimg/timezone";
/// Created by the operator, to let all pods reach the metadata service, as cloud controllers may need to.
pub const ALLOW_ALL_PODS: &str = "/etc/kimg/allow-pod-metadata";
/// The same for pods on the host's network only.
pub const ALLOW_HOST_NETWORK: &str = "/etc/kimg/allow-host-network-metadata";
/// The CAs that the machine trusts, with those of the seed.
pub const SYSTEM_AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";
/// The built-in pod network's configuration.
pub const CNI_CONFIG: &str = "/etc/cni/net.d/10-kimg.conflist";
/// containerd's configuration.
pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";

// In memory, until the next reboot.

/// kimg's folder in memory.
pub const RUN: &str = "/run/kimg";
/// kimg's arguments to the kernel, which `early-boot` writes one on each line.
pub const SLOT_ARGUMENTS: &str = "/run/kimg/slot";
/// Where the catalog of the running workloads is mounted.
pub const CATALOG_MOUNT: &str = "/run/kimg/catalog";
/// Where the booted slot's own catalog is mounted while it is read.
pub const SLOT_CATALOG_MOUNT: &str = "/run/kimg/slot-catalog";
/// Where the snapshotter mounts the volumes of layers.
pub const LAYER_MOUNTS: &str = "/run/kimg/layers";
/// Locked by the running agent.
pub const AGENT_LOCK: &str = "/run/kimg/lock";
/// The node's status.
pub const STATUS_FILE: &str = "/run/kimg/status.json";
/// A hash of the configuration that each unit runs with.
pub const UNIT_RECORDS: &str = "/run/kimg/units";
/// The settings that are on trial, or why they were reverted. A reboot ends the trial.
pub const SETTINGS_TRIAL: &str = "/run/kimg/settings-trial.json";
/// Exists until the reboot that begins an update's trial.
pub const RESTARTING: &str = "/run/kimg/restarting";
/// The digest of the seed whose commands have ended.
pub const USER_DATA_FINISHED: &str = "/run/kimg/user-data-finished";
/// Which steps were applied in this boot.
pub const BOOT_STAMPS: &str = "/run/kimg/applied";
/// An empty file, whose modification time is when kubelet was first started in this boot.
pub const KUBELET_STARTED: &str = "/run/kimg/kubelet.started";
/// A hash of what the control plane's files were made from. Each boot makes them again.
pub const CONTROL_PLANE_INPUTS: &str = "/run/kimg/control-plane.done";
/// kubeadm's configuration.
pub const KUBEADM_CONFIG: &str = "/run/kimg/kubeadm.yaml";
/// etcd's flags, one on each line.
pub const ETCD_FLAGS: &str = "/run/kimg/etcd.flags";
/// The balancer's configuration.
pub const HAPROXY_CONFIG: &str = "/run/kimg/haproxy.cfg";
/// The configuration of the VIP.
pub const KEEPALIVED_CONFIG: &str = "/run/kimg/keepalived.conf";
/// containerd's proxy variables.
pub const PROXY_ENVIRONMENT: &str = "/run/kimg/proxy.env";
/// The commands that the pod network's tunnel was made with.
pub const TUNNEL_COMMANDS: &str = "/run/kimg/tunnel.done";
/// The commands that the WireGuard device was made with.
pub const WIREGUARD_COMMANDS: &str = "/run/kimg/wireguard.done";
/// The public key and the state of `pod-encryption`, once WireGuard is set up.
pub const POD_ENCRYPTION: &str = "/run/kimg/pod-encryption.json";
/// Exists while sshd is off because no user can log in. An sshd that was stopped by hand has no such file.
pub const SSHD_HELD_BACK: &str = "/run/kimg/sshd-held-back";
/// The seed's changes to files that have not been put into effect yet.
pub const CHANGED_FILES: &str = "/run/kimg/changed-files";
/// The units that were started or restarted for the last of these changes, without waiting for them.
pub const TOUCHED_UNITS: &str = "/run/kimg/touched-units.json";
/// Notes on changes that cannot take effect yet.
pub const NOT_IN_EFFECT: &str = "/run/kimg/not-in-effect.json";
/// Each sysctl's value before a file first set it, so that a failed trial can put it back.
pub const REPLACED_SYSCTLS: &str = "/run/kimg/replaced-sysctls.json";
/// The machine's serial number, once it is hidden from pods.
pub const SERIAL_COPY: &str = "/run/kimg/product_serial";
/// Where a seed drive is mounted while it is read.
pub const SEED_DRIVE_MOUNT: &str = "/run/kimg/seed-drive";
/// Where the EFI system partition is mounted while it is used.
pub const ESP_MOUNT: &str = "/run/kimg/esp";
/// Where the installer mounts its medium.
pub const MEDIUM_MOUNT: &str = "/run/kimg/medium";
/// Where the last image's `/etc` is mounted while it is copied.
pub const LAST_ETC_MOUNT: &str = "/run/kimg/last-etc";
/// Where a private mount namespace shows the folder that is hidden under one of the seed's mounts.
pub const BENEATH_VIEW: &str = "/run/kimg/mounts/beneath";
/// Where that namespace shows the mount's disk.
pub const DISK_VIEW: &str = "/run/kimg/mounts/disk";
/// Where that namespace shows the image's own files.
pub const IMAGE_VIEW: &str = "/run/kimg/mounts/image";
/// Where the image is mounted while its `/opt` is overlaid with a disk.
pub const OPT_LOWER: &str = "/run/kimg/mounts/lower";
