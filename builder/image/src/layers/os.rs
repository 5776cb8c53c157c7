//! Debian, installed by mmdebstrap from the locked packages alone.

use std::{
    ffi::OsStr,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};
use fs_err as fs;
use kimg_base::{parallel, program, report, store::Store};
use kimg_model::values::{architecture::Architecture, digest::Digest};
use serde::Serialize;

use super::layer::Layer;
use crate::{
    host::{self, MMDEBSTRAP},
    lock::Part,
    sources::{
        Sources,
        debian::{DPKG_DEB, INITIAL_STATUS},
    },
};

/// 2025-01-01, the latest date of any file. It cannot be 0, which in `/etc/shadow` means an expired password.
const EPOCH: u64 = 1_735_689_600;
const LOG_LINES: usize = 40;

/// The files that are placed beside the packages during installation.
const SETUP_FILES: [(&str, &str); 5] = [
    ("dpkg.cfg", kimg_model::asset!("os/dpkg.cfg")),
    ("finish", kimg_model::asset!("os/finish")),
    ("initial-status", INITIAL_STATUS),
    ("prepare", kimg_model::asset!("os/prepare")),
    ("units.preset", kimg_model::asset!("os/units.preset")),
];

const NAME: &str = "os";

fn inputs(part: &Part) -> impl Serialize {
    (part.digests(), SETUP_FILES, EPOCH)
}

/// Fails early if [`layer`] could not be made, so that the error does not wait for the layers that are made in
/// parallel.
pub fn check(sources: &Sources, part: &Part) -> Result<()> {
    if sources.store.is_cached(NAME, &inputs(part))? { Ok(()) } else { gather(sources, part) }
}

pub fn layer(sources: &Sources, part: &Part) -> Result<Layer> {
    Layer::cached(NAME, &inputs(part), sources.store, || {
        let setup = tempfile::TempDir::new_in(sources.store.scratch())?;
        let setup = setup.path().join("setup");
        prepare(sources, part, &setup)?;
        let mut command = mmdebstrap(&setup, part, sources.recipe.architecture())?;
        command.args(["--format=tar", "--skip=output/dev", "--customize-hook=chroot \"$1\" sh /tmp/kimg/finish"]);
        report::step(&format!("installing {} packages", part.downloads.len()), || run(command, sources.store))
    })
}

/// Checks this machine, and fills the folder that [`mmdebstrap`] installs from.
pub(super) fn prepare(sources: &Sources, part: &Part, setup: &Path) -> Result<()> {
    gather(sources, part)?;
    write_setup(setup, part, sources.store)
}

fn gather(sources: &Sources, part: &Part) -> Result<()> {
    host::check_mmdebstrap()?;
    host::check_namespaces()?;
    sources.fetch(part)
}

/// Runs an [`mmdebstrap`] command, and stores what it prints.
pub(super) fn run(mut command: Command, store: &Store) -> Result<Digest> {
    let log = tempfile::NamedTempFile::new_in(store.scratch())?.into_temp_path();
    command.args(["", "-", "deb [trusted=yes] copy:///replaced-by-prepare ./"]).current_dir("/").stdin(Stdio::null());
    let mut child = command.stdout(Stdio::piped()).stderr(fs::File::create(&*log)?.into_file()).spawn()?;
    let tar = store.add(child.stdout.take().context("mmdebstrap has no output")?);
    let status = child.wait()?;
    let tar = tar?;
    if !status.success() {
        let log = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
        let lines: Vec<_> = log.lines().collect();
        let stderr = format!("\n{}", lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"));
        bail!(program::Failure { program: MMDEBSTRAP.name.into(), status, stderr });
    }
    Ok(tar.digest)
}

/// Writes a flat apt repository with only the locked packages, so that apt can choose nothing else.
fn write_setup(folder: &Path, part: &Part, store: &Store) -> Result<()> {
    fs::create_dir_all(folder)?;
    let stanzas = parallel::map(&part.downloads, |package| {
        let (hex, size) = (package.digest.hex(), package.size);
        let deb = folder.join(format!("{hex}.deb"));
        fs::hard_link(store.path(package.digest)?, &deb)?;
        let control = program::run(DPKG_DEB.command()?.arg("--field").arg(deb))?;
        Ok(format!("{}\nFilename: ./{hex}.deb\nSize: {size}\nSHA256: {hex}\n\n", control.trim_end()))
    })?;
    fs::write(folder.join("Packages"), stanzas.concat())?;
    Ok(SETUP_FILES.iter().try_for_each(|(name, content)| fs::write(folder.join(name), content))?)
}

/// Quotes a path for the command line of an mmdebstrap hook.
pub(super) fn quoted(path: &Path) -> Result<String> {
    Ok(shlex::try_quote(path.to_str().context("the cache's path must be UTF-8")?)?.into_owned())
}

/// Returns a command that installs `part` in a new root, with `setup` as /tmp/kimg. The caller adds the output options.
pub(super) fn mmdebstrap(setup: &Path, part: &Part, architecture: Architecture) -> Result<Command> {
    let names: Vec<_> = part.downloads.iter().map(|package| package.name.as_str()).collect();
    let setup = quoted(setup)?;
    // Neither the caller's umask nor their environment may reach the packages' scripts.
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "umask 022 && exec \"$@\"", "sh"]).arg(MMDEBSTRAP.locate()?).env_clear();
    command.envs(std::env::var_os("TMPDIR").map(|folder| (OsStr::new("TMPDIR"), folder)));
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("SOURCE_DATE_EPOCH", EPOCH.to_string()).env("TZ", "UTC");
    command.args(["--verbose", "--mode=unshare", "--variant=essential"]);
    command.arg(format!("--architectures={architecture}")).arg(format!("--include={}", names.join(",")));
    // The namespace's root user may have no access to the cache, so mmdebstrap copies the files in.
    command.arg("--setup-hook=mkdir \"$1/tmp/kimg\"").arg(format!("--setup-hook=sync-in {setup} /tmp/kimg"));
    command.arg("--setup-hook=sh \"$1/tmp/kimg/prepare\" \"$1\"");
    Ok(command)
}
