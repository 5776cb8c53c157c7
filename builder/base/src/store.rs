//! The cache. Each blob is named by its digest, appears atomically, and is checked before a build uses it.
//!
//! A check is remembered until the blob's file changes or the machine restarts, since a power cut can damage a file.

use std::{
    collections::HashSet,
    env,
    fs::File,
    io::{Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_model::values::digest::Digest;
use serde::{Serialize, de::DeserializeOwned};
use tempfile::TempDir;

use crate::{
    atomic,
    hashing::{Hashing, Pin, copy, key},
    wait,
};

/// The prefix of a build's folder in `scratch/`. Other folders there may be the user's, since KIMG_CACHE can be any
/// path.
const SCRATCH: &str = ".tmp";
/// A blob up to this size is hashed in every build.
const LARGE: u64 = 1 << 20;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// An offline build needs something that the cache lacks.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not in the cache, and the build is offline; make a bundle with `kimg bundle`")]
pub struct NotCached(pub String);

pub struct Store {
    root: PathBuf,
    scratch: TempDir,
    /// Tells other builds that the scratch folder is in use.
    _scratch_lock: File,
    checked: Mutex<HashSet<Digest>>,
}

impl Store {
    /// Opens `$KIMG_CACHE`, or else `kimg` in the XDG cache folder.
    pub fn open_default() -> Result<Self> {
        let setting = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let xdg = || Some(setting("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))?.join("kimg"));
        let root = setting("KIMG_CACHE").or_else(xdg).context("there is no home folder; set KIMG_CACHE")?;
        Self::open(&root).with_context(|| format!("cannot use {} as the cache; set KIMG_CACHE", root.display()))
    }

    pub fn open(root: &Path) -> Result<Self> {
        let root = std::path::absolute(root)?;
        for folder in ["blobs", "checked", "locks", "made", "partial", "scratch"] {
            fs::create_dir_all(root.join(folder))?;
        }
        let _sweeping = lock(&root, "scratch")?;
        for entry in fs::read_dir(root.join("scratch"))? {
            let path = entry?.path();
            // Remove the folders of killed builds. Another user's may not be removable, which is harmless.
            let is_own = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(SCRATCH.as_bytes()));
            if is_own && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
                fs::remove_dir_all(path).ok();
            }
        }
        let scratch = TempDir::with_prefix_in(SCRATCH, root.join("scratch"))?;
        let _scratch_lock = File::open(&scratch)?;
        _scratch_lock.lock()?;
        Ok(Self { root, scratch, _scratch_lock, checked: Mutex::default() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns a folder on the cache's file system that is deleted when this build ends.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Keeps other builds from working on `name` until the result is dropped.
    pub fn lock(&self, name: &str) -> Result<File> {
        lock(&self.root, name)
    }

    /// Returns the path of an unfinished download. It is the same in every build, so that a later one can resume.
    pub fn partial_path(&self, digest: Digest) -> PathBuf {
        self.root.join("partial").join(digest.hex())
    }

    fn blob_path(&self, digest: Digest) -> PathBuf {
        self.root.join("blobs").join(digest.hex())
    }

    fn checked(&self) -> MutexGuard<'_, HashSet<Digest>> {
        self.checked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the blob is there and intact.
    pub fn has(&self, digest: Digest) -> bool {
        if self.checked().contains(&digest) {
            return true;
        }
        let stamp = self.stamp(digest);
        let intact = (stamp.is_some() && fs::read_to_string(self.stamp_path(digest)).ok() == stamp)
            || Pin::of_file(&self.blob_path(digest)).is_ok_and(|found| found.digest == digest);
        if intact {
            self.note_intact(digest, stamp);
        }
        intact
    }

    /// Describes the blob's file in this boot. Any write to the file changes the description.
    fn stamp(&self, digest: Digest) -> Option<String> {
        let file = fs::metadata(self.blob_path(digest)).ok().filter(|file| file.len() > LARGE)?;
        let boot = fs::read_to_string(BOOT_ID).ok()?;
        Some(format!("{} {} {}.{} {boot}", file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    }

    fn stamp_path(&self, digest: Digest) -> PathBuf {
        self.root.join("checked").join(digest.hex())
    }

    fn note_intact(&self, digest: Digest, stamp: Option<String>) {
        self.checked().insert(digest);
        // A stamp that is missing or cut short only causes another check.
        stamp.map(|stamp| fs::write(self.stamp_path(digest), stamp));
    }

    pub fn path(&self, digest: Digest) -> Result<PathBuf> {
        ensure!(self.has(digest), "{digest} is missing from the cache {}", self.root.display());
        Ok(self.blob_path(digest))
    }

    pub fn file(&self, digest: Digest) -> Result<fs::File> {
        Ok(fs::File::open(self.path(digest)?)?)
    }

    /// Stores the blob that `fill` writes.
    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Pin> {
        let (file, path) = tempfile::NamedTempFile::new_in(self.scratch())?.into_parts();
        let mut hashing = Hashing::new(fs::File::from_parts(file, &path));
        fill(&mut hashing)?;
        self.publish(&path, hashing.pin())
    }

    pub fn add(&self, bytes: impl Read) -> Result<Pin> {
        self.write(|out| Ok(copy(bytes, out).map(drop)?))
    }

    /// Moves a file from the scratch folder into the store.
    pub fn take(&self, file: &Path) -> Result<Pin> {
        self.publish(file, Pin::of_file(file)?)
    }

    /// Moves a finished download into the store. If its digest is wrong, it is deleted instead.
    pub fn adopt(&self, download: &Path, digest: Digest) -> Result<Pin> {
        let found = Pin::of_file(download)?;
        if found.digest != digest {
            fs::remove_file(download)?;
        }
        ensure!(found.digest == digest, "its digest is {}, not {digest}", found.digest);
        self.publish(download, found)
    }

    /// Renames a file into the store without syncing. A blob damaged by a power cut fails its check, and is fetched or
    /// made again.
    fn publish(&self, file: &Path, pin: Pin) -> Result<Pin> {
        fs::set_permissions(file, std::os::unix::fs::PermissionsExt::from_mode(atomic::PUBLIC))?;
        fs::rename(file, self.blob_path(pin.digest))?;
        self.note_intact(pin.digest, self.stamp(pin.digest));
        Ok(pin)
    }

    /// Returns the cached value for these inputs. It calls `make` if there is none, or if one of the value's `blobs` is
    /// lost.
    pub fn cached<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        inputs: &impl Serialize,
        blobs: impl FnOnce(&T) -> Vec<Digest>,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let name = entry_name(name, inputs)?;
        let _making = self.lock(&name)?;
        let record = self.record_path(&name);
        let known = fs::read(&record).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        if let Some(known) = known.filter(|known| blobs(known).into_iter().all(|blob| self.has(blob))) {
            return Ok(known);
        }
        let value = make()?;
        atomic::write(&record, serde_json::to_vec(&value)?, atomic::PUBLIC)?;
        Ok(value)
    }

    /// Whether [`Store::cached`] has a value for these inputs. The value's blobs may have been lost since.
    pub fn is_cached(&self, name: &str, inputs: &impl Serialize) -> Result<bool> {
        Ok(self.record_path(&entry_name(name, inputs)?).exists())
    }

    fn record_path(&self, entry: &str) -> PathBuf {
        self.root.join("made").join(entry).with_extension("json")
    }

    /// Returns the cached folder for these inputs, and calls `fill` to create it if there is none.
    pub fn folder(
        &self,
        name: &str,
        inputs: &impl Serialize,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let name = entry_name(name, inputs)?;
        let _filling = self.lock(&name)?;
        let (unfinished, folder) = (self.scratch().join(&name), self.root.join("made").join(&name));
        if !folder.exists() {
            fs::create_dir(&unfinished)?;
            fill(&unfinished)?;
            #[cfg(target_os = "linux")]
            nix::unistd::syncfs(File::open(&unfinished)?)?;
            fs::rename(unfinished, &folder)?;
        }
        Ok(folder)
    }
}

fn entry_name(name: &str, inputs: &impl Serialize) -> Result<String> {
    Ok(format!("{name}-{}", key(&(env!("CARGO_PKG_VERSION"), inputs))?.hex()))
}

fn lock(root: &Path, name: &str) -> Result<File> {
    let file = fs::File::create(root.join("locks").join(name))?.into_file();
    let what = name.split('-').next().unwrap_or(name);
    wait::for_lock(&file, &format!("another build that uses the cache ({what})"))?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::{os::unix::fs::FileExt, thread, time::Duration};

    use super::*;

    #[test]
    fn a_check_holds_only_for_the_same_file_in_the_same_boot() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Store::open(folder.path()).unwrap();
        let digest = open().add(&vec![7; 2 * LARGE as usize][..]).unwrap().digest;
        assert_eq!(fs::read_to_string(open().stamp_path(digest)).ok(), open().stamp(digest));
        // A file's times advance in ticks.
        thread::sleep(Duration::from_millis(20));
        File::options().write(true).open(open().blob_path(digest)).unwrap().write_all_at(b"damage", 0).unwrap();
        assert!(!open().has(digest));

        let stamp = open().stamp(digest).unwrap();
        let of_another_boot = stamp.replace(&fs::read_to_string(BOOT_ID).unwrap(), "earlier");
        let is_trusted = [of_another_boot, stamp].map(|stamp| {
            fs::write(open().stamp_path(digest), stamp).unwrap();
            open().has(digest)
        });
        assert_eq!(is_trusted, [false, true]);
    }
}
