//! Finds the node's seed. Sources only read, and each tells "nothing here" (`None`) from "broken" (an error).

mod cache;
mod config_drive;
mod drive;
mod ec2;
mod fw_cfg;
mod gce;
mod hetzner;
mod http;
mod machine;
mod nocloud;
mod openstack;
mod platform;
#[cfg(test)]
mod tests;
mod tree;
mod vmware;

use std::time::{Duration, Instant};

use anyhow::Result;
use kimg_model::{
    problem::Problem,
    seed::{Platform, Seed, SeedFiles},
};

pub use self::platform::SERVICE_ADDRESSES;
use self::{http::Service, machine::Machine};
use crate::{host, progress::Progress};

/// How long a node that has booted before gives its metadata service, which has to wait for DHCP.
const PATIENCE: Duration = Duration::from_secs(20);

/// Returns the best seed that can be had: a new one, else the one from the last boot, else the first to arrive.
pub fn wait_for_seed(progress: &Progress) -> Seed {
    let machine = Machine::this_one();
    let known = cache::load(&machine).unwrap_or_else(|error| {
        progress.warn(&format!("the seed kept from an earlier boot is unusable: {error:#}"));
        None
    });
    let started = Instant::now();
    progress.until("seed", || {
        let early_network = |files: &SeedFiles| host::network::apply(&Seed::parse(files)?, progress);
        let found = find(&machine, &early_network).and_then(|files| files.map(parse).transpose());
        match (found, &known) {
            (Ok(Some((files, seed))), known) => {
                match known.as_ref().zip(known.as_ref().and_then(|known| outranks(known, &seed))) {
                    Some((known, reason)) => {
                        progress.warn(&format!("the seed from {} is ignored: {reason}", files.origin));
                        Ok(Some(known.clone()))
                    }
                    None => {
                        progress.note(&format!("read the seed from {}", files.origin));
                        cache::store(&machine, &files)?;
                        Ok(Some(seed))
                    }
                }
            }
            (Ok(None), Some(known)) => {
                progress.note("no seed is attached; using the one from the last boot");
                Ok(Some(known.clone()))
            }
            (Err(error), Some(known)) if !http::is_unreachable(&error) || started.elapsed() > PATIENCE => {
                progress.warn(&format!("using the seed from the last boot: {error:#}"));
                Ok(Some(known.clone()))
            }
            (Ok(None), None) => {
                progress.waiting_for("a seed: attach a drive labelled `cidata`, or give the machine user-data");
                // Nobody is in a hurry here, and a look may mean mounting a drive or asking a service.
                std::thread::sleep(Duration::from_millis(500));
                Ok(None)
            }
            (Err(error), _) => Err(error),
        }
    })
}

/// Whether a seed has arrived that the next [`wait_for_seed`] would take in place of `current`.
pub fn has_replacement(current: &Seed) -> bool {
    let found = find(&Machine::this_one(), &|_| Ok(())).and_then(|files| files.map(parse).transpose());
    found.ok().flatten().is_some_and(|(_, seed)| seed.digest != current.digest && outranks(current, &seed).is_none())
}

fn parse(files: SeedFiles) -> Result<(SeedFiles, Seed)> {
    let seed = Seed::parse(&files)
        .map_err(|problem| Problem { cause: format!("{}: {}", files.origin, problem.cause), ..problem })?;
    Ok((files, seed))
}

/// Why the known seed stays in force, if it does.
fn outranks(known: &Seed, found: &Seed) -> Option<&'static str> {
    match (&known.kimg, &found.kimg) {
        (Some(_), None) => Some("it has no `kimg:` key, and this node belongs to a cluster"),
        (Some(_), Some(found)) if crate::membership::check(found).is_err() => {
            Some("it is not the seed of the node whose data this disk holds")
        }
        (Some(known), Some(found)) if known.supersedes(found) => Some("the node has seen a later generation"),
        _ => None,
    }
}

/// Local seeds come first. A metadata service is asked only when the machine names its platform.
/// `early_network` gets a local seed whose network settings are needed to fetch the rest.
fn find(machine: &Machine, early_network: &dyn Fn(&SeedFiles) -> Result<()>) -> Result<Option<SeedFiles>> {
    let local: [&dyn Fn() -> Result<Option<SeedFiles>>; 3] =
        [&|| nocloud::read(machine, early_network), &|| config_drive::read(machine), &|| fw_cfg::read(machine)];
    if let Some(found) = local.iter().find_map(|source| source().transpose()) {
        return found.map(Some);
    }
    let Some((platform, base_url)) = platform::recognise(machine) else { return Ok(None) };
    match platform {
        Platform::OpenStack => openstack::read(&Service::new(&base_url)?),
        Platform::Ec2 => ec2::read(Service::new(&base_url)?),
        Platform::Gce => gce::read(Service::new(&base_url)?),
        Platform::Hetzner => hetzner::read(&Service::new(&base_url)?),
        Platform::Vmware => vmware::read(machine),
        Platform::NoCloud => Ok(None),
    }
}
