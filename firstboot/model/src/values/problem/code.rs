//! The list of problem codes.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The stable name of a kind of problem. `docs/troubleshooting.md` explains each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    AddressNotLocal,
    ApiNotChecked,
    ApiServerUnready,
    ApiUnreachable,
    AuthorityExpiring,
    CertificateExpiring,
    ClockBehind,
    ClockSkew,
    CommandTimedOut,
    ContainerCrashing,
    ControlPlanesUnreachable,
    CredentialRevoked,
    DataUnderMount,
    DiskFull,
    DiskInUse,
    DiskMissing,
    DnsDegraded,
    DnsUnavailable,
    DrainBlocked,
    EtcdBadFlag,
    EtcdConflict,
    EtcdCorrupt,
    EtcdDataDamaged,
    EtcdDataLost,
    EtcdDefragFailed,
    EtcdExited,
    EtcdFull,
    EtcdJoinStalled,
    EtcdNameTaken,
    EtcdNearlyFull,
    EtcdNoCluster,
    EtcdNoQuorum,
    EtcdNotFounded,
    EtcdPeerUnreachable,
    EtcdQuorumLost,
    EtcdRemoved,
    EtcdRestoreUnfinished,
    EtcdUnresponsive,
    ForeignCa,
    GuestinfoUnreadable,
    ImageNotBaked,
    ImageTooNew,
    ImageTooOld,
    InstallDiskAmbiguous,
    InstallDiskMissing,
    InstallDiskNotEmpty,
    InstallDiskUnfit,
    InstallImageDamaged,
    InstallImageUnreadable,
    InstallSeedMissing,
    InstanceMisnamed,
    JoinCredentialExpired,
    JoinCredentialRevoked,
    JoinNotAllowed,
    KeysOutdated,
    KubeProxyMissing,
    KubeletCrashing,
    LeaseLost,
    LogNotFound,
    ManifestRefused,
    ManifestsNotApplied,
    MemoryTooSmall,
    MetaDataInvalid,
    MetadataBroken,
    MetadataUnreachable,
    MountFailed,
    NameTaken,
    NameUnresolved,
    NetworkCardGuessed,
    NetworkConfigInvalid,
    NoLeader,
    NoRouteToPeers,
    NodeCordoned,
    NodeNotReady,
    NodeNotRouted,
    NodeRemoved,
    NodeUnderPressure,
    NodeUninitialized,
    NotAllowed,
    NotReady,
    ObjectMissing,
    ObjectUnavailable,
    PodSubnetFull,
    PodTrafficPlain,
    PolicyNotEnforced,
    PortTaken,
    PowerRefused,
    ProviderIdTaken,
    RemovalBreaksQuorum,
    RemovalNotEnforced,
    RepairRefused,
    SeedChangesFixedSettings,
    SeedConflict,
    SeedDamaged,
    SeedExposed,
    SeedNotFollowed,
    SeedOfAnotherNode,
    ServiceDown,
    SettingsDropUserData,
    SettingsRefused,
    SnapshotFailed,
    SnapshotUnusable,
    SnapshotUploadFailed,
    StateDamaged,
    StepFailed,
    StillStarting,
    TimezoneUnknown,
    Unreachable,
    UpdateAlreadyRunning,
    UpdateDamaged,
    UpdateDropsImage,
    UpdateHidesData,
    UpdateNotSigned,
    UpdateNotStaged,
    UpdateOfAnotherRecipe,
    UpdateOnTrial,
    UpdateRolledBack,
    UpdateTooLarge,
    UpdateUnreadable,
    UpgradeBreaksEtcd,
    UpgradeBreaksKubernetes,
    UpgradeBreaksQuorum,
    UpgradeMistaken,
    UpgradeNeedsApi,
    UpgradeNeedsNode,
    UserCommandFailed,
    UserDataInvalid,
    VipNotHeld,
    VipTaken,
    VipUnsupported,
    WorkloadsDamaged,
    WrongPeer,
    /// A code that only a newer kimg knows, kept as text.
    #[serde(untagged)]
    Unknown(String),
}

impl From<&str> for Code {
    fn from(text: &str) -> Self {
        serde_json::from_value(text.into()).unwrap_or_else(|_| Self::Unknown(text.to_owned()))
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_code_is_written_in_kebab_case_and_an_unknown_one_is_kept() {
        for (text, code) in [("etcd-full", Code::EtcdFull), ("from-later", Code::Unknown("from-later".into()))] {
            assert_eq!(serde_json::from_value::<Code>(json!(text)).unwrap(), code);
            assert_eq!((json!(code), code.to_string()), (json!(text), text.to_owned()));
        }
    }

    #[test]
    fn the_manual_lists_every_code_and_no_other() {
        let manual = include_str!("../../../../../docs/troubleshooting.md");
        let first_cells = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('|').next());
        // Entries with spaces are boot failures, which the manual lists by their text because they have no code.
        let is_code = |entry: &&str| !entry.is_empty() && !entry.contains(' ');
        let listed = BTreeSet::from_iter(first_cells.flat_map(|cell| cell.split('`').step_by(2)).filter(is_code));
        let schema = schemars::schema_for!(Code).to_value();
        let known = schema["anyOf"].as_array().unwrap().iter().filter_map(|variant| variant["enum"].as_array());
        let known = BTreeSet::from_iter(known.flatten().map(|code| code.as_str().unwrap()));
        assert_eq!(Vec::from_iter(known.symmetric_difference(&listed)), Vec::<&&str>::new());
    }
}
