//! Finds the node's seed. Each source returns `None` if it has no seed, and an error if it is broken.

mod azure;
mod config_drive;
pub mod drive;
mod ec2;
mod exposure;
mod firmware;
mod fw_cfg;
mod gce;
mod hetzner;
mod http;
pub mod installer;
pub mod nocloud;
mod openstack;
mod platform;
#[cfg(test)]
mod tests;
pub mod tree;
mod vmware;

use std::{net::SocketAddr, time::Duration};

use anyhow::Result;
use kimg_model::{
    cloud_init::seed::{Platform, Seed, SeedFiles},
    formats::node::NodeConfig,
    values::problem::{Code, Problem},
};

use self::http::Service;
pub use self::{exposure::hide_serial, http::addresses};
use crate::{
    state::{kept_seed, membership},
    system::{
        machine::Machine,
        progress::{Progress, as_problem},
        supervisor::Supervisor,
        task::Task,
    },
};

/// How long a node with a stored seed waits for its metadata service, which is unreachable until DHCP has finished.
const METADATA_TIMEOUT: Duration = Duration::from_secs(20);
/// The pause between checks while the node waits for a seed.
const IDLE_PAUSE: Duration = Duration::from_millis(500);

/// A check that fails if the seed is for a different node than the one whose data is on this disk.
type Belongs<'a> = &'a dyn Fn(&NodeConfig) -> Result<()>;

/// Returns the addresses of the seed's server: those that served a seed before, and those that its name resolves to.
pub fn seed_servers(machine: &Machine) -> Result<Vec<SocketAddr>> {
    let kept = kept_seed::files(machine)?.unwrap_or_default();
    Ok([http::addresses(&kept.origin), kept.served_from].concat())
}

/// Returns the platform and the URL of its metadata service, if pods may ask that through the agent's relay.
pub fn relayed_service(config: &NodeConfig, machine: &Machine) -> Option<(Platform, String)> {
    let service = config.cloud_provider.and_then(|_| platform::recognise(machine));
    service.filter(|(platform, _)| ![Platform::NoCloud, Platform::Vmware].contains(platform))
}

/// Returns the seed to boot with, and whether a new seed was refused. It prefers a new seed, then the last boot's, and
/// otherwise waits for one. `apply_network` is called if network settings are needed to fetch the seed.
pub fn settle(supervisor: &Supervisor, belongs: Belongs, apply_network: &dyn Fn(&Seed) -> Result<()>) -> (Seed, bool) {
    let Supervisor { machine, progress, .. } = supervisor;
    // Ignore a failure: a full disk is reported separately, and the next boot tries again.
    kept_seed::repair(machine).ok();
    let (known, damage) = match kept_seed::load(machine) {
        Ok(known) => (known, None),
        Err(error) => {
            let damage = as_problem(Task::KeptSeed, &error);
            progress.warn(&format!("the seed kept from an earlier boot is unusable: {}", damage.cause));
            (None, Some(damage))
        }
    };
    let early_network = |files: &SeedFiles| {
        let seed = Seed::parse(files)?;
        if known.as_ref().is_none_or(|known| known.network != seed.network) {
            seed.check_followed()?;
        }
        apply_network(&seed)
    };
    let (started, mut reporter) = (machine.clock.now(), azure::Reporter::of(machine));
    let outcome = progress.until(Task::Seed, || {
        let choose = |files| choose(supervisor, files, known.as_ref(), belongs);
        match (find(machine, &early_network).and_then(|files| files.map(choose).transpose()), &known) {
            (Ok(Some(seed)), _) => Ok(Some((seed, false))),
            (Ok(None), None) => {
                progress.waiting_for("a seed: attach a drive labelled `cidata`, or give the machine user-data");
                machine.clock.sleep(IDLE_PAUSE);
                damage.clone().map_or(Ok(None), |damage| Err(damage.into()))
            }
            (Ok(None), Some(known)) => {
                progress.note("no seed is attached; using the one from the last boot");
                Ok(Some((known.clone(), false)))
            }
            (Err(error), Some(known)) if !http::is_unreachable(&error) => {
                report_refusal(&error, progress);
                Ok(Some((known.clone(), true)))
            }
            (Err(error), Some(known)) if machine.clock.since(started) > METADATA_TIMEOUT => {
                progress.warn(&format!("using the seed from the last boot: {}", as_problem(Task::Seed, &error).cause));
                Ok(Some((known.clone(), false)))
            }
            (Err(error), _) => {
                if let Some(reporter) = reporter.as_mut().filter(|_| !http::is_unreachable(&error)) {
                    reporter.failed(&as_problem(Task::Seed, &error));
                }
                Err(error)
            }
        }
    });
    // Only now that the seed is stored, because Azure then takes its disc away.
    reporter.into_iter().for_each(|reporter| reporter.ready(supervisor));
    outcome
}

fn report_refusal(error: &anyhow::Error, progress: &Progress) {
    let problem = as_problem(Task::Seed, error);
    let cause = format!("{}; the node runs on its last good seed", problem.cause);
    progress.report(Task::NewSeed, Some(as_warning(Problem { cause, ..problem })));
}

/// Turns the refusal of a new seed into a warning, because the node still works with its last good seed.
fn as_warning(problem: Problem) -> Problem {
    problem.about(Task::NewSeed.name()).into_warning()
}

/// Reads the attached seed again, and updates the warning about its refusal.
pub fn is_still_refused(Supervisor { machine, progress, .. }: &Supervisor, belongs: Belongs) -> bool {
    let look = || {
        let Some(files) = find(machine, &|_| Ok(()))? else { return Ok(None) };
        let (files, found) = parse(files)?;
        assess(machine, &files, &found, kept_seed::load(machine)?.as_ref(), belongs).map(Some)
    };
    match look() {
        Err(error) if http::is_unreachable(&error) => {}
        Err(error) => report_refusal(&error, progress),
        // Keep the warning: the agent restarts to apply a good seed only while the node has a problem.
        Ok(Some(Verdict::New)) => {}
        Ok(_) => {
            progress.report(Task::NewSeed, None);
            return false;
        }
    }
    true
}

/// Whether a seed has arrived that the next [`settle`] would use instead of `current`.
pub fn has_replacement(machine: &Machine, current: &Seed) -> bool {
    let belongs = |config: &NodeConfig| membership::check(machine, config);
    let found = find(machine, &|_| Ok(())).and_then(|files| files.map(parse).transpose());
    found.ok().flatten().is_some_and(|(files, seed)| {
        matches!(assess(machine, &files, &seed, Some(current), &belongs), Ok(Verdict::New))
    })
}

/// Chooses between the seed in `files` and the `known` one, and stores a new seed. Fails if `files` is refused.
fn choose(supervisor: &Supervisor, files: SeedFiles, known: Option<&Seed>, belongs: Belongs) -> Result<Seed> {
    let Supervisor { machine, progress, .. } = supervisor;
    let verdict =
        parse(files.clone()).and_then(|(_, found)| Ok((assess(machine, &files, &found, known, belongs)?, found)));
    let seed = match (verdict, known) {
        (Ok((Verdict::Ignored(reason), _)), Some(known)) => {
            progress.warn(&format!("the seed from {} is ignored: {reason}", files.origin));
            progress.retry(Task::Seed, || kept_seed::add_servers(machine, &files.served_from));
            known.clone()
        }
        (Ok((_, found)), _) => {
            progress.note(&format!("read the seed from {}", files.origin));
            // Do not store another node's seed. The boot refuses it, and detaching it must restore this node's own.
            if found.kimg.as_ref().is_some_and(|config| belongs(config).is_err()) {
                return Ok(found);
            }
            progress.retry(Task::Seed, || kept_seed::store(machine, &files));
            found
        }
        (Err(refusal), known) => {
            if known.is_some() {
                progress.retry(Task::Seed, || kept_seed::add_servers(machine, &files.served_from));
            }
            // Clear a refused seed too, since pods are about to start. It cannot be read again, so report it here.
            if let Some(known) = known.filter(|_| files.platform == Platform::Vmware) {
                let problem = as_problem(Task::Seed, &refusal);
                let cause = format!("{}; guestinfo is cleared, and the node runs on its last good seed", problem.cause);
                progress.report(Task::ClearedSeed, Some(as_warning(Problem { cause, ..problem })));
                clear_guestinfo(files, supervisor);
                return Ok(known.clone());
            }
            return Err(refusal);
        }
    };
    if files.platform == Platform::Vmware {
        clear_guestinfo(files, supervisor);
    }
    Ok(seed)
}

/// Clears the seed from VMware's guestinfo. If that fails, a task keeps trying.
fn clear_guestinfo(files: SeedFiles, supervisor: &Supervisor) {
    if vmware::clear(&supervisor.machine, &files).is_err() {
        let exposed = |error| {
            let cause = format!("pods can read the seed in guestinfo, which the node cannot clear: {error:#}");
            Problem::new(Code::SeedExposed, cause, "Set `guestinfo.userdata` to `---` yourself")
        };
        supervisor.spawn(Task::Guestinfo, move |Supervisor { machine, progress, .. }| {
            progress.retry(Task::Guestinfo, || Ok(vmware::clear(machine, &files).map_err(exposed)?));
        });
    }
}

pub fn parse(files: SeedFiles) -> Result<(SeedFiles, Seed)> {
    let seed = Seed::parse(&files).map_err(|problem| with_origin(&files, problem))?;
    Ok((files, seed))
}

fn with_origin(files: &SeedFiles, problem: Problem) -> Problem {
    Problem { cause: format!("{}: {}", files.origin, problem.cause), ..problem }
}

pub fn check_followed(machine: &Machine, seed: &Seed) -> Result<(), Problem> {
    let mut seed = seed.clone();
    seed.not_followed.extend(exposure::command_line_fault(machine));
    seed.check_followed()
}

enum Verdict {
    New,
    /// The node already runs on this seed, so it is accepted without checks.
    Same,
    /// The known seed stays in use, for this reason.
    Ignored(&'static str),
}

/// Compares the `found` seed with the `known` one. Fails if `found` must be refused.
fn assess(
    machine: &Machine,
    files: &SeedFiles,
    found: &Seed,
    known: Option<&Seed>,
    belongs: Belongs,
) -> Result<Verdict> {
    if known.is_some_and(|known| known.digest == found.digest) {
        return Ok(Verdict::Same);
    }
    if let Some(known) = known.and_then(|known| known.kimg.as_ref()) {
        let Some(found) = &found.kimg else {
            return Ok(Verdict::Ignored("it has no `kimg:` key, and this node belongs to a cluster"));
        };
        belongs(found)?;
        if known.supersedes(found) {
            return Ok(Verdict::Ignored("the node has seen a later generation"));
        }
    }
    check_followed(machine, found).map_err(|problem| with_origin(files, problem))?;
    Ok(Verdict::New)
}

/// Looks for a seed in the local sources, and then in the metadata service if the platform is recognised.
/// `early_network` is called with any local network settings that are needed to fetch the rest of the seed.
pub fn find(machine: &Machine, early_network: &dyn Fn(&SeedFiles) -> Result<()>) -> Result<Option<SeedFiles>> {
    let local: [&dyn Fn() -> Result<Option<SeedFiles>>; 3] =
        [&|| nocloud::read(machine, early_network), &|| config_drive::read(machine), &|| fw_cfg::read(machine)];
    if let Some(found) = local.iter().find_map(|source| source().transpose()) {
        return found.map(Some);
    }
    let Some((platform, base_url)) = platform::recognise(machine) else { return Ok(None) };
    let read: &dyn Fn(&mut Service) -> Result<SeedFiles> = match platform {
        Platform::OpenStack => &|service| openstack::read(service),
        Platform::Ec2 => &ec2::read,
        Platform::Gce => &gce::read,
        Platform::Hetzner => &|service| hetzner::read(service),
        Platform::Azure => &|service| azure::read(service, machine),
        Platform::Vmware => return vmware::read(machine),
        Platform::NoCloud => return Ok(None),
    };
    let mut service = Service::new(&base_url)?;
    Ok(Some(read(&mut service).map(|files| service.mark(files))?))
}
