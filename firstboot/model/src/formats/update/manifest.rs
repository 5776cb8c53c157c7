//! An update's manifest. An update is a tar file of the manifest, a slot's boot files and its root partition.

use std::{
    collections::BTreeSet,
    io::{self, BufReader, Read, Write},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{
    formats::image::Image,
    values::{
        digest::Digest,
        name::Name,
        problem::{Code, Problem},
        version::Version,
        versioned,
    },
};

pub const FORMAT: u32 = 1;
const CHUNK_SIZE: usize = 1 << 20;

/// The facts about an image that the upgrade rules need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    /// The name of the recipe.
    pub name: Name,
    pub id: Digest,
    pub architecture: String,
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
}

/// One file in an update.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    pub size: u64,
    pub digest: Digest,
}

impl Release {
    pub fn of(image: &Image) -> Result<Self, String> {
        let etcd = &image.kubernetes.etcd_version;
        Ok(Self {
            name: image.name.clone(),
            id: image.id,
            architecture: image.architecture.clone(),
            kubernetes: image.kubernetes.version,
            etcd: etcd.parse().map_err(|_| format!("etcd's version `{etcd}` is not three numbers"))?,
            containers: image.containers.iter().flat_map(|baked| baked.names.clone()).collect(),
            kimg_version: Some(image.kimg_version.clone()).filter(|_| !image.is_of_first_release()),
        })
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
        Ok(manifest)
    }

    pub fn root_size(&self) -> u64 {
        self.parts.iter().find(|part| part.name == Part::ROOT).map_or(0, |root| root.size)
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
        let mut chunk = vec![0; CHUNK_SIZE];
        for part in &self.parts {
            let name = &part.name;
            let mut entry = (entries.next().and_then(Result::ok))
                .filter(|entry| *entry.path_bytes() == *name.as_bytes() && entry.size() == part.size)
                .ok_or_else(|| damaged(&format!("its part `{name}` is missing")))?;
            let (mut out, mut hasher, mut left) = (open(part)?, Sha256::new(), part.size);
            while left > 0 {
                let chunk = &mut chunk[..left.min(CHUNK_SIZE as u64) as usize];
                entry.read_exact(chunk).map_err(|_| damaged(&format!("it ends in the middle of its part `{name}`")))?;
                hasher.update(&*chunk);
                out.write_all(chunk)?;
                left -= chunk.len() as u64;
            }
            out.flush()?;
            if Digest(hasher.finalize().into()) != part.digest {
                Err(damaged(&format!("its part `{name}` does not match its digest")))?;
            }
        }
        Ok(())
    }
}

impl Part {
    /// The part that is written to the slot's partition. All other parts are files in the slot's folder on the ESP.
    pub const ROOT: &str = "root";
    /// The image's Kubernetes objects as gzipped JSON, for an upgrade's plan. An image without any has no such part.
    pub const OBJECTS: &str = "objects.json.gz";
}

fn damaged(how: &str) -> Problem {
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
            architecture: "amd64".into(),
            kubernetes: kubernetes.parse().unwrap(),
            etcd: etcd.parse().unwrap(),
            containers: BTreeSet::new(),
            kimg_version: None,
        };
        Manifest { format: FORMAT, release, root_hash: id, parts: vec![part(Part::ROOT, b"root")] }
    }

    fn part(name: &str, content: &[u8]) -> Part {
        Part { name: name.into(), size: content.len() as u64, digest: Digest::of(content) }
    }

    #[test]
    fn a_part_cannot_name_a_path_and_a_newer_format_is_reported() {
        let good = manifest("edge", "1.34.3", "3.5.30");
        let reread = |manifest: &Manifest| Manifest::parse(&serde_json::to_string(manifest).unwrap());
        assert_eq!(reread(&good), Ok(good.clone()));
        for name in ["../grubenv", "a/b", "..", "", "root", "Root"] {
            let parts = vec![part(name, b""), part(Part::ROOT, b"")];
            assert_eq!(reread(&Manifest { parts, ..good.clone() }).unwrap_err().code, Code::UpdateDamaged, "{name}");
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
            let parts = files[1..].iter().map(|(name, content)| part(name, content)).collect();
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
