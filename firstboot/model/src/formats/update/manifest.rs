//! An update's manifest. An update is a tar file of the manifest, a slot's boot files and its root partition.

use std::{
    collections::BTreeSet,
    io::{self, BufReader, Read, Write},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{
    formats::{image::Image, volume::Volume},
    values::{
        architecture::Architecture,
        digest::Digest,
        name::Name,
        problem::{Code, Problem},
        version::Version,
        versioned,
    },
};

pub const FORMAT: u32 = 1;
const CHUNK_SIZE: usize = 1 << 20;
/// The largest slot, and more than the ESP can hold.
const LARGEST_ROOT: u64 = 1 << 40;
const LARGEST_FILE: u64 = 1 << 29;

/// The facts about an image that the upgrade rules need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    /// The name of the recipe.
    pub name: Name,
    pub id: Digest,
    /// See [`Image::os`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub os: Option<Digest>,
    pub architecture: Architecture,
    pub kubernetes: Version,
    pub etcd: Version,
    /// All names of the baked container images.
    pub containers: BTreeSet<String>,
    /// The version of the kimg that built the image. kimg 0.1 did not record it.
    #[serde(default, rename = "kimg-version", skip_serializing_if = "Option::is_none")]
    pub kimg_version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Manifest {
    pub format: u32,
    pub release: Release,
    pub root_hash: Digest,
    /// The files of the update, in the order of the tar file.
    pub parts: Vec<Part>,
    /// The volumes of which the part `root` consists. An update of kimg 0.1 lists none, and so is always sent whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Volume>,
    /// The short chain ids of all baked layers. A node copies the others if it still needs them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub chains: BTreeSet<String>,
}

/// One file in an update.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    pub size: u64,
    pub digest: Digest,
    /// For a boot file, the root of a hash tree over its blocks.
    #[serde(default, rename = "blocks-hash", skip_serializing_if = "Option::is_none")]
    pub blocks_hash: Option<Digest>,
}

impl Release {
    pub fn of(image: &Image) -> Result<Self, String> {
        let etcd = &image.kubernetes.etcd_version;
        Ok(Self {
            name: image.name.clone(),
            id: image.id,
            os: image.os,
            architecture: image.architecture,
            kubernetes: image.kubernetes.version,
            etcd: etcd.parse().map_err(|_| format!("etcd's version `{etcd}` is not three numbers"))?,
            containers: image.containers.iter().flat_map(|baked| baked.names.clone()).collect(),
            kimg_version: Some(image.kimg_version.clone()).filter(|_| !image.is_of_first_release()),
        })
    }

    pub fn os(&self) -> Digest {
        self.os.unwrap_or(self.id)
    }

    /// Whether a node can go from one to the other while it runs.
    pub fn has_os_of(&self, other: &Self) -> bool {
        self.os() == other.os() && !self.is_of_first_release()
    }

    pub fn is_of_first_release(&self) -> bool {
        self.kimg_version.is_none()
    }

    pub fn label(&self) -> String {
        format!("{}@{}", self.name, self.id.short())
    }
}

impl Manifest {
    pub const FILE: &str = "update.json";
    pub const LARGEST: u64 = 4 << 20;

    pub fn parse(text: &str) -> Result<Self, Problem> {
        let manifest: Self = versioned::read_json("the update", FORMAT, text.as_bytes()).map_err(|cause| {
            Problem::new(
                Code::UpdateUnreadable,
                cause.to_string(),
                "Build it again, with a kimg no newer than the one that reads it",
            )
        })?;
        let names = BTreeSet::from_iter(manifest.parts.iter().map(|part| part.name.as_str()));
        let is_plain = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_lowercase())
                && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'))
        };
        if names.len() != manifest.parts.len() || !names.contains(Part::ROOT) || !names.iter().all(is_plain) {
            return Err(damaged("its list of parts is not valid"));
        }
        let Self { parts, volumes, .. } = &manifest;
        let fill_root = || volumes.iter().map(|it| it.stored_size()).sum::<u64>() == manifest.root_size();
        let is_too_large = |part: &Part| part.size > if part.name == Part::ROOT { LARGEST_ROOT } else { LARGEST_FILE };
        if parts.iter().any(is_too_large)
            || !(volumes.is_empty() || volumes.iter().all(|it| it.is_valid()) && fill_root())
        {
            return Err(damaged("its sizes are not valid"));
        }
        Ok(manifest)
    }

    pub fn root_size(&self) -> u64 {
        self.part(Part::ROOT).map_or(0, |root| root.size)
    }

    pub fn part(&self, name: &str) -> Option<&Part> {
        self.parts.iter().find(|part| part.name == name)
    }

    /// Fails if the update is for another recipe or architecture than `running`, or does not fit in the slot.
    pub fn check_fit(&self, running: &Release, slot_size: u64) -> Result<(), Problem> {
        let (own, label) = (&self.release, self.release.label());
        if (&own.name, &own.architecture) != (&running.name, &running.architecture) {
            let cause = format!(
                "the update was built from the recipe {} for {}, and the node runs {} for {}",
                own.name, own.architecture, running.name, running.architecture
            );
            return Err(Problem::new(Code::UpdateOfAnotherRecipe, cause, "Build an update from the node's own recipe"));
        }
        if self.root_size() > slot_size {
            let (needed, room) = (self.root_size().div_ceil(1 << 20), slot_size >> 20);
            let cause = format!("{label} takes {needed} MiB, and the node's slot has only {room} MiB");
            let remedy = "Make the image smaller, or reinstall the node from an image with a larger `slot-size`";
            return Err(Problem::new(Code::UpdateTooLarge, cause, remedy));
        }
        Ok(())
    }

    /// Streams each part of the tar file into the writer that `open` returns. A damaged part is detected only after it
    /// has been written.
    pub fn unpack<W: Write, E: From<io::Error> + From<Problem>>(
        &self,
        tar: impl Read,
        mut open: impl FnMut(&Part) -> Result<W, E>,
    ) -> Result<(), E> {
        let mut archive = tar::Archive::new(BufReader::with_capacity(CHUNK_SIZE, tar));
        // Raw mode stops a crafted header from loading a huge file name into memory.
        let mut entries = archive.entries()?.raw(true).skip(1);
        for part in &self.parts {
            let name = &part.name;
            let entry = (entries.next().and_then(Result::ok))
                .filter(|entry| *entry.path_bytes() == *name.as_bytes() && entry.size() == part.size)
                .ok_or_else(|| damaged(&format!("its part `{name}` is missing")))?;
            part.copy::<E>(entry, open(part)?)?;
        }
        Ok(())
    }
}

impl Part {
    /// The part that is written to the slot's partition. All other parts are files in the slot's folder on the ESP.
    pub const ROOT: &str = "root";
    /// The image's Kubernetes objects as gzipped JSON, for an upgrade's plan. An image without any has no such part.
    pub const OBJECTS: &str = "objects.json.gz";
    /// The hashes of the boot files' blocks, in the order of the files.
    pub const HASHES: &str = "hashes";

    pub fn of(name: &str, content: &[u8]) -> Self {
        Self { name: name.to_owned(), size: content.len() as u64, digest: Digest::of(content), blocks_hash: None }
    }

    /// Streams the part's bytes from `content` to `out`, and then checks them.
    pub fn copy<E: From<io::Error> + From<Problem>>(
        &self,
        mut content: impl Read,
        mut out: impl Write,
    ) -> Result<(), E> {
        let (mut chunk, mut hasher, mut left) = (vec![0; CHUNK_SIZE], Sha256::new(), self.size);
        while left > 0 {
            let chunk = &mut chunk[..left.min(CHUNK_SIZE as u64) as usize];
            content
                .read_exact(chunk)
                .map_err(|_| damaged(&format!("it ends in the middle of its part `{}`", self.name)))?;
            hasher.update(&*chunk);
            out.write_all(chunk)?;
            left -= chunk.len() as u64;
        }
        out.flush()?;
        Ok(self.check(Digest(hasher.finalize().into()))?)
    }

    /// Fails unless `digest` is this part's.
    pub fn check(&self, digest: Digest) -> Result<(), Problem> {
        let mismatch = || damaged(&format!("its part `{}` does not match its digest", self.name));
        if digest == self.digest { Ok(()) } else { Err(mismatch()) }
    }
}

pub fn damaged(how: &str) -> Problem {
    Problem::new(Code::UpdateDamaged, format!("the update is damaged: {how}"), "Copy it again")
}

#[cfg(test)]
pub mod tests {

    use std::error::Error;

    use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    pub fn manifest(name: &str, kubernetes: &str, etcd: &str) -> Manifest {
        let id = Digest::of(format!("{name} {kubernetes} {etcd}"));
        let release = Release {
            name: name.parse().unwrap(),
            id,
            os: None,
            architecture: Architecture::Amd64,
            kubernetes: kubernetes.parse().unwrap(),
            etcd: etcd.parse().unwrap(),
            containers: BTreeSet::new(),
            kimg_version: None,
        };
        let parts = vec![Part::of(Part::ROOT, b"root")];
        Manifest { format: FORMAT, release, root_hash: id, parts, volumes: Vec::new(), chains: BTreeSet::new() }
    }

    #[test]
    fn a_part_cannot_name_a_path_and_a_newer_format_is_reported() {
        let good = manifest("edge", "1.34.3", "3.5.30");
        let reread = |manifest: &Manifest| Manifest::parse(&serde_json::to_string(manifest).unwrap());
        assert_eq!(reread(&good), Ok(good.clone()));
        for name in ["../grubenv", "a/b", "..", "", "root", "Root"] {
            let parts = vec![Part::of(name, b""), Part::of(Part::ROOT, b"")];
            assert_eq!(reread(&Manifest { parts, ..good.clone() }).unwrap_err().code, Code::UpdateDamaged, "{name}");
        }
        for size in [0, 8192, u64::MAX] {
            let volumes = vec![Volume { hash: good.root_hash, size }];
            assert!(reread(&Manifest { volumes, ..good.clone() }).unwrap_err().cause.contains("sizes"), "{size}");
        }
        assert!(reread(&Manifest { parts: Vec::new(), ..good }).is_err());
        let newer = Manifest::parse(r#"{"format": 2, "parts": "elsewhere"}"#).unwrap_err();
        assert!(newer.cause.contains("has format 2"), "{newer}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_the_parts_that_were_listed_unpack(root in vec(any::<u8>(), 1..2000), place: Index, noise: Index) {
            let files = [(Manifest::FILE, &b"{}"[..]), ("vmlinuz", b"kernel"), (Part::ROOT, &root)];
            let mut tar = tar::Builder::new(Vec::new());
            for (name, content) in files {
                let mut header = tar::Header::new_gnu();
                header.set_size(content.len() as u64);
                tar.append_data(&mut header, name, content).unwrap();
            }
            let mut tar = tar.into_inner().unwrap();
            let parts = files[1..].iter().map(|(name, content)| Part::of(name, content)).collect();
            let manifest = Manifest { parts, ..manifest("edge", "1.34.3", "3.5.30") };
            let unpacks = |tar: &[u8]| manifest.unpack(tar, |_| Ok::<_, Box<dyn Error>>(io::sink())).is_ok();

            prop_assert!(unpacks(&tar));
            let in_root = 5 * 512 + place.index(root.len());
            prop_assert!(!unpacks(&tar[..noise.index(in_root + 1)]));
            tar[in_root] ^= 1;
            prop_assert!(!unpacks(&tar));
        }
    }
}
