//! Checks that this machine can build images. mmdebstrap would fail too, but later and less clearly.

use anyhow::{Context, Result, anyhow, bail, ensure};
use fs_err as fs;
use kimg_base::program::{self, Program, UNSHARE, USER_NAMESPACES_HINT};
use kimg_model::values::{architecture::Architecture, version::Version};
use nix::unistd::{User, geteuid};

pub const MMDEBSTRAP: Program = Program { name: "mmdebstrap", package: "mmdebstrap" };
const NEWUIDMAP: Program = Program { name: "newuidmap", package: "uidmap" };
const ARCH_TEST: Program = Program { name: "arch-test", package: "arch-test" };
/// In older versions `--skip` takes no list, and a dry run would use the network.
const OLDEST_MMDEBSTRAP: Version = Version { major: 1, minor: 2, patch: 0 };
const SUBORDINATE_IDS: [&str; 2] = ["/etc/subuid", "/etc/subgid"];
const CONTAINER_FLAGS: &str = "--cap-add SYS_ADMIN --security-opt apparmor=unconfined";

pub fn check_mmdebstrap() -> Result<()> {
    let answer = program::run(MMDEBSTRAP.command()?.arg("--version"))?;
    match answer.split_whitespace().last().and_then(|version| version.parse::<Version>().ok()) {
        Some(version) if version < OLDEST_MMDEBSTRAP => bail!(
            "this machine has mmdebstrap {version}, and kimg needs {OLDEST_MMDEBSTRAP} or later; build on Debian 12, \
             Ubuntu 24.04 or later, or in a container of one of them that is run with `{CONTAINER_FLAGS}`"
        ),
        _ => Ok(()),
    }
}

/// A build runs the image's own programs: the packages' scripts, the disk tools and kubeadm.
pub fn check_can_run(architecture: Architecture) -> Result<()> {
    if architecture == Architecture::HOST {
        return Ok(());
    }
    let attempt = ARCH_TEST.command().and_then(|mut test| program::run(test.arg(architecture.to_string())));
    attempt.map(drop).map_err(|_| {
        anyhow!(
            "this machine cannot run programs for {architecture}; build on an {architecture} machine, or install \
             the packages qemu-user-static and arch-test"
        )
    })
}

pub fn check_namespaces() -> Result<()> {
    if geteuid().is_root() {
        return program::run(UNSHARE.command()?.args(["--mount", "true"])).map(drop).with_context(|| {
            format!("installing packages needs a mount namespace; run a container with `{CONTAINER_FLAGS}`")
        });
    }
    NEWUIDMAP.locate()?;
    let user = User::from_uid(geteuid())?.context("this user has no name, and so no subordinate ids")?.name;
    let files = SUBORDINATE_IDS.map(|file| fs::read_to_string(file).unwrap_or_default());
    for (file, ranges) in SUBORDINATE_IDS.iter().zip(&files) {
        ensure!(
            ranges.lines().any(|range| range.split(':').next() == Some(&user)),
            "building without root needs subordinate ids, and {file} has none for {user}; \
             run `sudo usermod --add-subuids {free} --add-subgids {free} {user}`",
            free = free_range(&files.join("\n"))
        );
    }
    program::run(MMDEBSTRAP.command()?.args(["--unshare-helper", "true"]).current_dir("/")).map(drop).with_context(
        || format!("building without root needs user namespaces; {USER_NAMESPACES_HINT}, or build as root"),
    )
}

/// Proposes a range of ids above every `USER:FIRST:COUNT` line. Users who share a range can read each other's files.
fn free_range(taken: &str) -> String {
    let end_of = |line: &str| {
        let mut numbers = line.trim().split(':').skip(1).map(|number| number.parse::<u32>().ok().map(u64::from));
        Some(numbers.next()?? + numbers.next()??)
    };
    let first = taken.lines().filter_map(end_of).fold(100_000, u64::max);
    format!("{first}-{}", first + 65_535)
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn the_proposed_range_is_nobody_elses() {
        assert_eq!(free_range(""), "100000-165535");
        assert_eq!(free_range("b:165536:65536\n# note\na:100000:65536\n"), "231072-296607");
    }
}
