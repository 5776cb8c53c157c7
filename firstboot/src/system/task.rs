//! The names of the agent's tasks.

macro_rules! tasks {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// A step of the boot or a background job. Each has one slot for its problems and one for what it waits for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Task {
            $($(#[$doc])* $variant,)*
        }

        impl Task {
            /// Returns the name, which is the subject of the task's `step-failed` problem. An update's trial compares
            /// subjects between two releases, so a name must not change.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

tasks! {
    /// The boot as a whole. What it waits for is shown first.
    Boot = "boot",
    Restart = "restart",
    Install = "install",

    Seed = "seed",
    KeptSeed = "kept seed",
    NewSeed = "new seed",
    ClearedSeed = "cleared seed",
    Guestinfo = "guestinfo",
    AzureReport = "report to azure",
    MetadataRelay = "metadata relay",
    NodeApi = "agent",
    MetricsPort = "metrics port",
    RevokedDelegates = "revoked delegates",
    Membership = "membership",
    Removal = "removal",
    Settings = "settings",
    NewerSettings = "newer settings",

    Host = "host",
    TimeZone = "time zone",
    NetworkCards = "network cards",
    CardOfStaticAddress = "card of a static address",
    ChoosingCard = "choosing a card",
    Mounts = "mounts",
    DataUnderMounts = "data under mounts",
    MetadataGuard = "metadata guard",
    Sshd = "sshd",
    /// The seed's `bootcmd` and boot hooks.
    BootCommands = "boot-commands",
    /// Starting the seed's `runcmd` and scripts.
    UserCommands = "user commands",
    /// The run of `runcmd` and the scripts, with their exit statuses.
    UserCommandResults = "user-commands",

    Memory = "memory",
    Disk = "disk",
    Clock = "clock",
    ClockSkew = "clock skew",
    VipPlatform = "platform of the vip",
    Ports = "ports",
    Address = "address",
    Name = "name",
    Keys = "keys",
    Certificates = "certificates",
    Authorities = "authorities",

    Etcd = "etcd",
    EtcdClient = "etcd client",
    EtcdMember = "etcd member",
    EtcdPeers = "etcd-peers",
    EtcdService = "etcd-service",
    EtcdUpkeep = "etcd-upkeep",
    EtcdDefrag = "etcd-defrag",
    Snapshots = "snapshots",
    SnapshotUpload = "snapshot upload",
    SnapshotStore = "snapshot store",
    History = "history",

    Containerd = "containerd",
    Images = "images",
    LowerLayers = "lower-layers",
    Workloads = "workloads",
    OldImages = "old images",
    VanishedLayers = "vanished layers",
    Update = "update",
    Balancer = "balancer",
    /// Resolving the names of the balancer's backends.
    Names = "names",
    Vip = "vip",
    Proxy = "proxy",
    ControlPlane = "control plane",
    ApiServer = "api server",
    Join = "join",
    Kubelet = "kubelet",
    BootId = "boot id",
    AddOns = "add-ons",
    AddOnSettings = "add-on settings",
    Manifests = "manifests",
    Exclusions = "exclusions",
    VanishedNodes = "vanished nodes",
    Dns = "dns",

    NodeWatch = "api",
    NodeView = "view of nodes",
    /// Following a control plane for how the other nodes change.
    Mesh = "mesh",
    PodNetwork = "pod network",
    PodEncryption = "pod encryption",
    SelfReport = "self-report",
    Conditions = "conditions",
    Uncordon = "uncordon",
    /// Following a control plane for what NetworkPolicy allows this node's pods.
    NetworkPolicy = "network policy",
    PolicyRules = "policy rules",
    PolicyGate = "policy gate",
    PolicySource = "policy source",
    Routing = "routing",
    Health = "health",
    Readiness = "readiness",
    KubeletHealth = "kubelet health",
    ServiceHealth = "service health",
    Services = "services",
    Containers = "containers",
    Crashes = "crashes",
    Pods = "pods",
}
