use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;

use super::MMDEBSTRAP;
use crate::{
    lock::Repository,
    program,
    recipe::{DebianRelease, Recipe},
    sources::settings,
    store::Store,
};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The apt repositories of a recipe, and where this site finds them.
pub struct Archives(pub Vec<Archive>);

pub struct Archive {
    pub repository: Repository,
    pub url: String,
    /// Each with its components, as a line of `sources.list` ends.
    pub suites: Vec<String>,
    pub key: PathBuf,
}

impl Archives {
    pub fn of(recipe: &Recipe, store: &Store) -> Result<Self> {
        fs::metadata(KEYRING).context("Debian's keys are not installed; install the package debian-archive-keyring")?;
        let release = recipe.os.debian;
        let defaults = default_sources(release, store)?;
        let mirror = |variable, suite: &str| {
            let mut lines = defaults.lines().map(|line| line.split_whitespace().rev().skip(1));
            let url = lines.find_map(|mut words| (words.next()? == suite).then(|| words.next()).flatten());
            let unknown = || format!("mmdebstrap knows no mirror for {suite}; set {variable}");
            settings::mirror(variable, || url.map(String::from).with_context(unknown))
        };
        let stable = release.codename();
        let with_firmware = |suite: &str| format!("{stable}{suite} main non-free-firmware");
        let debian = [
            Archive {
                repository: Repository::Debian,
                url: mirror("KIMG_DEBIAN_MIRROR", stable)?,
                suites: vec![with_firmware(""), with_firmware("-updates"), format!("{} main", release.successor())],
                key: KEYRING.into(),
            },
            Archive {
                repository: Repository::DebianSecurity,
                url: mirror("KIMG_DEBIAN_SECURITY_MIRROR", &format!("{stable}-security"))?,
                suites: vec![with_firmware("-security")],
                key: KEYRING.into(),
            },
        ];
        let extra = recipe.os.repositories.iter().map(|extra| Archive {
            repository: Repository::Recipe(extra.name.clone()),
            url: extra.url.to_string(),
            suites: vec![extra.line()],
            key: recipe.locate(&extra.key),
        });
        Ok(Self(debian.into_iter().chain(extra).collect()))
    }

    pub fn url_of(&self, repository: &Repository) -> Result<&str> {
        let archive = self.0.iter().find(|archive| archive.repository == *repository);
        Ok(&archive.context("the lock names a repository that the recipe lacks; run `kimg lock`")?.url)
    }

    /// Copies the keys to `folder`, under names that tell apt their form, and returns the `sources.list`.
    pub fn install(&self, folder: &Path) -> Result<String> {
        let mut list = String::new();
        for (index, Archive { url, suites, key, .. }) in self.0.iter().enumerate() {
            let key = fs::read(key)?;
            let is_armoured = String::from_utf8_lossy(&key).contains("-----BEGIN PGP");
            let copy = folder.join(format!("key-{index}.{}", if is_armoured { "asc" } else { "gpg" }));
            fs::write(&copy, key)?;
            let copy = copy.to_string_lossy().replace('%', "%25").replace(' ', "%20");
            list.extend(suites.iter().map(|suite| format!("deb [signed-by={copy}] {url} {suite}\n")));
        }
        Ok(list)
    }
}

/// The `sources.list` that mmdebstrap writes when it is given no mirror. The dry run uses no network.
fn default_sources(release: DebianRelease, store: &Store) -> Result<String> {
    let root = tempfile::TempDir::new_in(store.scratch())?;
    let mut command = MMDEBSTRAP.command()?;
    command.args(["--simulate", "--mode=chrootless", "--variant=extract", "--skip=update,check/chrootless"]);
    program::run(command.arg(release.codename()).arg(root.path()))?;
    Ok(fs::read_to_string(root.path().join("etc/apt/sources.list"))?)
}
