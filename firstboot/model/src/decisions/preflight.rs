//! Checks that a machine can run its roles, before anything is started.

use std::net::Ipv4Addr;

use time::{Duration, OffsetDateTime};

use crate::{
    cloud_init::seed::Platform,
    formats::pki::BACKDATING,
    values::{
        ports,
        problem::{Code, Problem},
        roles::{Role, Roles},
    },
};

const MIB: u64 = 1 << 20;

/// The minimum free space. etcd allocates 128 MB for its log when it starts. A higher limit would stop kubelet from
/// starting and freeing space.
const MIN_FREE_BYTES: u64 = 160 * MIB;

/// How far the clock may be behind. Certificates are backdated by more than this, so it does no harm.
const CLOCK_TOLERANCE: Duration = Duration::minutes(BACKDATING.whole_minutes() / 2);

/// The ports that each role needs, with the program that is expected to listen on each.
const PORTS: &[(&[Role], u16, &str)] = &[
    (&[Role::Etcd], ports::ETCD_CLIENT, "etcd"),
    (&[Role::Etcd], ports::ETCD_PEER, "etcd"),
    (&[Role::ControlPlane], ports::API_SERVER, "kube-apiserver"),
    (&[Role::ControlPlane], ports::CONTROLLER_MANAGER, "kube-controller-manager"),
    (&[Role::ControlPlane], ports::SCHEDULER, "kube-scheduler"),
    (&[Role::ControlPlane], ports::ETCD_BALANCER, "haproxy"),
    (KUBELETS, ports::API_BALANCER, "haproxy"),
    (KUBELETS, ports::KUBELET_HEALTH, "kubelet"),
    (KUBELETS, ports::KUBELET, "kubelet"),
];
const KUBELETS: &[Role] = &[Role::ControlPlane, Role::Worker];

pub fn memory(roles: &Roles, bytes: u64) -> Option<Problem> {
    // An idle control plane uses about 800 MiB. The kernel reserves about a tenth of a machine's nominal memory.
    let (least, nominal) = if roles.has(Role::ControlPlane) { (1300, "1.5 GiB") } else { (400, "512 MiB") };
    (bytes < least * MIB).then(|| {
        let cause = format!(
            "this machine has {} MiB of memory, and its roles ({roles}) need at least {least} MiB",
            bytes / MIB
        );
        Problem::new(Code::MemoryTooSmall, cause, format!("Give it {nominal} or more"))
    })
}

/// Returns a warning if a control plane has one CPU. It is not an error, because the node still works.
pub fn cpus(roles: &Roles, count: usize) -> Option<String> {
    (roles.has(Role::ControlPlane) && count < 2)
        .then(|| "this control plane has one CPU, and will be slow; give it two or more".to_owned())
}

pub fn disk(folder: &str, free_bytes: u64, has_free_inodes: bool) -> Option<Problem> {
    let lack = match (free_bytes < MIN_FREE_BYTES, has_free_inodes) {
        (true, _) => format!("less than {} MiB free", MIN_FREE_BYTES / MIB),
        (false, false) => "no free inodes".to_owned(),
        (false, true) => return None,
    };
    Some(
        Problem::new(
            Code::DiskFull,
            format!("the disk that contains {folder} has {lack}"),
            "Delete files, or enlarge the disk and restart",
        )
        .about(folder),
    )
}

/// Returns a problem if the clock is far behind `issued`, the time at which the seed was written.
pub fn clock(now: OffsetDateTime, issued: OffsetDateTime) -> Option<Problem> {
    let behind = issued - now;
    (behind > CLOCK_TOLERANCE).then(|| {
        let hours = (behind.whole_minutes() + 30) / 60;
        let cause =
            format!("the clock is at least {hours} h behind: it shows {}, before this seed was written", now.date());
        Problem::new(Code::ClockBehind, cause, "Set the clock, or name a reachable time server under `ntp`")
    })
}

/// Returns a problem if the platform's network delivers only to the addresses that it has assigned to a machine.
pub fn vip(vip: Ipv4Addr, platform: Platform) -> Option<Problem> {
    let (cloud, balancer) = match platform {
        Platform::Ec2 => ("EC2", "a Network Load Balancer"),
        Platform::Gce => ("GCE", "a TCP load balancer"),
        Platform::Azure => ("Azure", "an Azure Load Balancer"),
        Platform::Hetzner => ("Hetzner Cloud", "a Hetzner Load Balancer"),
        Platform::NoCloud | Platform::OpenStack | Platform::Vmware => return None,
    };
    let cause =
        format!("the VIP {vip} cannot work on {cloud}, whose network ignores an address that a machine takes itself");
    let remedy = format!("Put {balancer} in front of port 6443, and name it in `endpoint` in place of `vip`");
    Some(Problem::new(Code::VipUnsupported, cause, remedy))
}

/// Returns a problem if another program uses a needed port. `listener` returns the program on a port, if any.
pub fn ports(roles: &Roles, listener: impl Fn(u16) -> Option<String>) -> Option<Problem> {
    PORTS.iter().filter(|(users, ..)| users.iter().any(|role| roles.has(*role))).find_map(|(_, port, owner)| {
        // The kernel truncates a program's name to 15 characters.
        let other = listener(*port).filter(|program| *program != owner[..owner.len().min(15)])?;
        Some(Problem::new(
            Code::PortTaken,
            format!("{owner} needs port {port}, but {other} listens there"),
            "Stop that program, or move it to another port",
        ))
    })
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn needs_follow_the_roles() {
        let [control_plane, worker] = [Role::ControlPlane, Role::Worker].map(|role| Roles::from_iter([role]));
        assert!(memory(&control_plane, 512 * MIB).unwrap().cause.starts_with("this machine has 512 MiB"));
        assert_eq!((memory(&control_plane, 1900 * MIB), memory(&worker, 460 * MIB)), (None, None));
        assert_eq!(
            [cpus(&control_plane, 1), cpus(&control_plane, 2), cpus(&worker, 1)].map(|warning| warning.is_some()),
            [true, false, false]
        );

        let on_6443 = |program: &'static str| move |port| (port == 6443).then(|| program.to_owned());
        assert_eq!(
            ports(&control_plane, on_6443("nginx")).unwrap().cause,
            "kube-apiserver needs port 6443, but nginx listens there"
        );
        assert_eq!((ports(&control_plane, on_6443("kube-apiserver")), ports(&worker, on_6443("nginx"))), (None, None));
        assert_eq!(ports(&control_plane, |port| (port == 10257).then(|| "kube-controller".to_owned())), None);
    }

    #[test]
    fn a_disk_is_full_without_bytes_or_inodes() {
        assert_eq!(
            [disk("/var", MIB, true), disk("/var", 900 * MIB, false), disk("/var", 900 * MIB, true)]
                .map(|full| full.is_some()),
            [true, true, false]
        );
    }

    #[test]
    fn only_a_clock_far_behind_is_a_problem() {
        let issued = OffsetDateTime::UNIX_EPOCH + Duration::days(20_000);
        assert!(clock(issued - Duration::DAY, issued).unwrap().cause.contains("24 h behind"));
        assert_eq!(
            (clock(issued - Duration::minutes(10), issued), clock(issued + Duration::days(900), issued)),
            (None, None)
        );
    }
}
