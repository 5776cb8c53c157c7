//! etcd's unit and its flags.

use anyhow::{Result, bail};
use kimg_model::{
    api::founding::Member,
    decisions::founding::{Bootstrap, flag_fault},
    values::{
        name::Host,
        peer::Peer,
        problem::{Code, Problem},
        releases,
        version::Minor,
    },
};

use super::{
    settings::Settings,
    urls::{LOOPBACK, client_url, peer_url},
};
use crate::{
    state::paths::{ETCD_CA, ETCD_CERTIFICATE, ETCD_DATA, ETCD_FLAGS, ETCD_KEY},
    system::{files, machine::Machine, systemd},
};

/// Where `etcd.service` gives the user `etcd` a copy of [`ETCD_KEY`].
const KEY_COPY: &str = "/run/credentials/etcd.service/key";

pub fn start(machine: &Machine, settings: &Settings, bootstrap: &Bootstrap) -> Result<()> {
    files::write(machine.path(ETCD_FLAGS), flags(settings, bootstrap)?, files::PRIVATE)?;
    machine.systemd.start(systemd::ETCD)
}

/// Fails on a forbidden flag. `kimg cluster init` checks this too, but a seed may have been made another way.
pub fn check_extra_args(settings: &Settings) -> Result<()> {
    match settings.extra_args.iter().find_map(|(name, value)| flag_fault(name, value)) {
        Some(fault) => {
            bail!(Problem::new(Code::EtcdBadFlag, fault, "Correct the cluster file, and make this node's seed again"))
        }
        None => Ok(()),
    }
}

/// Returns etcd's flags, one per line. If a flag is repeated, etcd uses the last.
fn flags(settings: &Settings, bootstrap: &Bootstrap) -> Result<String> {
    let me = &settings.me;
    let local = Host::Ip(settings.address);
    let (state, members) = match bootstrap {
        Bootstrap::New(_) => ("new", settings.founders.iter().map(entry).collect()),
        Bootstrap::Existing(members) => ("existing", members.iter().map(|member| member_entry(me, member)).collect()),
        // etcd ignores these flags while it has a log. If the log is gone, they make it fail.
        Bootstrap::FromLog => ("existing", vec![entry(me)]),
    };
    let prefix = release(settings).flag_prefix;
    let mut flags = vec![
        format!("--name={}", me.name),
        format!("--data-dir={ETCD_DATA}"),
        format!("--listen-client-urls={},{}", client_url(&LOOPBACK), client_url(&local)),
        format!("--listen-peer-urls={}", peer_url(&local)),
        format!("--listen-metrics-urls=http://{LOOPBACK}:2381"),
        format!("--advertise-client-urls={}", client_url(&me.address)),
        format!("--initial-advertise-peer-urls={}", peer_url(&me.address)),
        format!("--initial-cluster={}", members.join(",")),
        format!("--initial-cluster-state={state}"),
        "--enable-grpc-gateway=true".to_owned(),
        // The strict check refuses to replace a wiped member while another is down, and any join for 5 s after a start.
        "--strict-reconfig-check=false".to_owned(),
        // As kubeadm sets them: less log in memory, and watch caches that know when they are up to date.
        "--snapshot-count=10000".to_owned(),
        format!("--{prefix}watch-progress-notify-interval=5s"),
    ];
    flags.extend(corruption_checks(settings));
    if let Bootstrap::New(plan) = bootstrap {
        flags.push(format!("--initial-cluster-token={}", plan.token()));
    }
    for port in ["", "peer-"] {
        flags.extend([
            format!("--{port}client-cert-auth=true"),
            format!("--{port}trusted-ca-file={ETCD_CA}"),
            format!("--{port}cert-file={ETCD_CERTIFICATE}"),
            format!("--{port}key-file={KEY_COPY}"),
        ]);
    }
    check_extra_args(settings)?;
    flags.extend(
        settings
            .extra_args
            .iter()
            .map(|(name, value)| format!("--{name}={}", if value == ETCD_KEY { KEY_COPY } else { value })),
    );
    Ok(flags.join("\n") + "\n")
}

fn release(settings: &Settings) -> &'static releases::Etcd {
    settings.version.map_or(&releases::ETCD[0], |version| releases::Etcd::nearest(Minor::of(version)))
}

/// Returns the flags that make members compare their data: each when it starts, and the leader after a compaction.
fn corruption_checks(settings: &Settings) -> Vec<String> {
    let checks = [("initial-corrupt-check", "InitialCorruptCheck"), ("compact-hash-check-enabled", "CompactHashCheck")];
    if !release(settings).has_feature_gates {
        return checks.map(|(flag, _)| format!("--experimental-{flag}=true")).into();
    }
    // etcd refuses a feature gate together with the flag that it replaces. Repeated gates add up, and the last wins.
    let gates = checks.iter().filter(|(flag, _)| !settings.extra_args.contains_key(&format!("experimental-{flag}")));
    gates.map(|(_, gate)| format!("--feature-gates={gate}=true")).collect()
}

fn entry(peer: &Peer) -> String {
    format!("{}={}", peer.name, peer_url(&peer.address))
}

/// Returns a member's entry in `--initial-cluster`. etcd matches other members by URL, so any unique name will do.
fn member_entry(me: &Peer, member: &Member) -> String {
    if member.address == me.address { entry(me) } else { format!("_{}={}", member.id, peer_url(&member.address)) }
}

#[cfg(test)]
mod tests {

    use kimg_model::values::{etcd_ids::MemberId, founding_policy::FoundingPolicy};

    use super::*;

    fn settings(flag: &str, value: &str) -> Settings {
        Settings {
            me: Peer { name: "cp2".parse().unwrap(), address: "cp2.test".parse().unwrap() },
            address: "fd00::2".parse().unwrap(),
            founders: Vec::new(),
            members: Vec::new(),
            version: None,
            found: FoundingPolicy::Majority,
            generation: 1,
            extra_args: [(flag.to_owned(), value.to_owned())].into(),
        }
    }

    #[test]
    fn a_joiner_listens_on_its_address_and_advertises_its_declared_host() {
        let member = |id, address: &str| Member {
            id: MemberId(id),
            name: None,
            address: address.parse().unwrap(),
            is_learner: false,
            has_started: false,
        };
        let members = vec![member(0xa, "fd00::1"), member(0xb, "cp2.test")];
        let flags = flags(&settings("snapshot-count", "$(id) '5'"), &Bootstrap::Existing(members)).unwrap();
        for expected in [
            "--listen-client-urls=https://127.0.0.1:2379,https://[fd00::2]:2379",
            "--initial-advertise-peer-urls=https://cp2.test:2380",
            "--initial-cluster=_a=https://[fd00::1]:2380,cp2=https://cp2.test:2380",
        ] {
            assert!(flags.lines().any(|line| line == expected), "no {expected} in {flags}");
        }
        assert_eq!(flags.lines().last(), Some("--snapshot-count=$(id) '5'"));
    }

    #[test]
    fn only_etcd_before_3_7_gets_an_experimental_flag() {
        let gets_one = |version: &str| {
            let settings = Settings { version: version.parse().ok(), ..settings("log-level", "info") };
            flags(&settings, &Bootstrap::FromLog).unwrap().contains("--experimental-")
        };
        assert_eq!(["3.5.30", "3.6.5", "3.7.0"].map(gets_one), [true, true, false]);
    }

    #[test]
    fn each_version_gets_its_own_flags_for_corruption_checks() {
        let checks = |version: &str, flag| {
            corruption_checks(&Settings { version: version.parse().ok(), ..settings(flag, "false") }).join(" ")
        };
        assert_eq!(
            checks("3.5.30", "log-level"),
            "--experimental-initial-corrupt-check=true --experimental-compact-hash-check-enabled=true"
        );
        assert_eq!(
            checks("3.7.0", "log-level"),
            "--feature-gates=InitialCorruptCheck=true --feature-gates=CompactHashCheck=true"
        );
        assert_eq!(checks("3.6.5", "experimental-initial-corrupt-check"), "--feature-gates=CompactHashCheck=true");
    }

    #[test]
    fn extra_flags_cannot_change_a_members_identity() {
        for (flag, value) in [("force-new-cluster", "true"), ("log-level", "info\n--force-new-cluster")] {
            let error = flags(&settings(flag, value), &Bootstrap::FromLog).unwrap_err();
            assert_eq!(error.downcast_ref::<Problem>().unwrap().code.to_string(), "etcd-bad-flag");
        }
    }
}
