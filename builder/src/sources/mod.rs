//! Where inputs come from. Everything that is fetched goes into the store, checked against its digest.

pub mod conda;
pub mod debian;
pub mod http;
mod settings;

use anyhow::{Context, Result, bail};
use debian::Archives;

use crate::{
    lock::{Download, Repository},
    parallel, progress,
    recipe::Recipe,
    size::Size,
    store::Store,
};

pub struct Sources<'a> {
    pub recipe: &'a Recipe,
    pub store: &'a Store,
    pub offline: bool,
}

impl Sources<'_> {
    /// Downloads those that the store lacks.
    pub fn fetch(&self, downloads: &[Download]) -> Result<()> {
        let missing: Vec<_> = downloads.iter().filter(|download| !self.store.has(download.digest)).collect();
        let Some(first) = missing.first() else { return Ok(()) };
        self.require_network(&format!("{} {}", first.name, first.version))?;
        let from_apt = missing.iter().any(|download| download.repository.is_apt());
        let archives = if from_apt { Archives::of(self.recipe, self.store)? } else { Archives(Vec::new()) };
        let size = Size(missing.iter().map(|download| download.size).sum());
        progress::step(&format!("downloading {} packages ({size})", missing.len()), || {
            parallel::map(&missing, |download| {
                let failed = || format!("cannot download {} {}", download.name, download.version);
                self.download(download, &archives).with_context(failed)
            })
        })?;
        Ok(())
    }

    fn download(&self, download: &Download, archives: &Archives) -> Result<()> {
        let mirror = match &download.repository {
            Repository::CondaForge => conda::mirror()?,
            apt => {
                return debian::download(self.store, &format!("{}/{}", archives.url_of(apt)?, download.path), download);
            }
        };
        let url = format!("{mirror}/{}", download.path);
        http::download(self.store, download.digest, Some(download.size), |offset| http::get(&url, offset)).map(drop)
    }

    pub fn require_network(&self, what: &str) -> Result<()> {
        if self.offline {
            bail!("{what} is not in the cache, and the build is offline; make a bundle with `kimg bundle`");
        }
        Ok(())
    }
}
