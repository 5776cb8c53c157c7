//! Decides what containerd must forget when a node's baked images change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{api::update::ImageNames, formats::image::BakedImage, values::digest::Digest};

/// What kimg has registered with containerd. It outlasts upgrades, as containerd's data does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Registered {
    pub images: Vec<BakedImage>,
    /// The names that stay although the running image lacks them, because workloads still use them.
    pub keep: ImageNames,
}

/// What containerd must forget.
#[derive(Debug, Default, PartialEq)]
pub struct Stale {
    /// The names that go, or that now mean another image. A name that arrives may have been pulled before.
    pub names: BTreeSet<String>,
    pub chains: BTreeSet<Digest>,
    pub blobs: BTreeSet<Digest>,
}

impl Registered {
    /// Returns the images that stay beside the `baked` ones, with only the names that stay.
    pub fn kept(&self, baked: &[BakedImage]) -> Vec<BakedImage> {
        let taken = BTreeSet::from_iter(baked.iter().flat_map(|image| &image.names));
        let mut kept = self.images.clone();
        kept.iter_mut().for_each(|image| image.names.retain(|name| self.keep.contains(name) && !taken.contains(name)));
        kept.retain(|image| !image.names.is_empty());
        kept
    }

    /// Moves on to the `baked` images.
    pub fn change_to(&mut self, baked: &[BakedImage]) -> Stale {
        let next = [self.kept(baked), baked.to_vec()].concat();
        let (old, new) = (std::mem::replace(&mut self.images, next), &self.images);
        let targets = |images: &[BakedImage]| {
            let named =
                images.iter().flat_map(|image| image.containerd_names().map(|name| (name, image.target.digest)));
            BTreeSet::from_iter(BTreeMap::from_iter(named))
        };
        let gone = |digests: fn(&BakedImage) -> Vec<Digest>| {
            &BTreeSet::from_iter(old.iter().flat_map(digests)) - &BTreeSet::from_iter(new.iter().flat_map(digests))
        };
        let kept_ids = BTreeSet::from_iter(self.kept(baked).iter().map(|image| image.config.digest.to_string()));
        let changed = (&targets(&old) ^ &targets(new)).into_iter().map(|(name, _)| name);
        Stale {
            // Nothing would register a kept image's id again.
            names: changed.filter(|name| !kept_ids.contains(name)).collect(),
            chains: gone(|image| image.layers.chain_ids()),
            blobs: gone(|image| image.blobs().map(|blob| blob.digest).collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::image::{Blob, Layers};

    fn image(name: &str, top: &str) -> BakedImage {
        let blob = Blob { media_type: String::new(), digest: Digest::of(top), size: 0 };
        let (names, layers) = (vec![name.to_owned()], Layers(vec![Digest::of("base"), Digest::of(top)]));
        BakedImage {
            names,
            target: blob.clone(),
            inner_indexes: Vec::new(),
            manifest: blob.clone(),
            config: blob,
            layers,
        }
    }

    #[test]
    fn an_image_goes_unless_it_is_kept_and_a_moved_tag_is_registered_anew() {
        let (same, used, moved) = (image("same", "1"), image("used", "2"), image("moved", "3"));
        let images = vec![same.clone(), used.clone(), moved.clone()];
        let mut registered = Registered { images, keep: ["used", "moved"].map(String::from).into() };
        let (baked, top) =
            ([same, image("moved", "4"), image("new", "5")], |image: &BakedImage| image.layers.chain_ids()[1]);
        let tags = |stale: &Stale| Vec::from_iter(stale.names.iter().filter(|it| !it.starts_with("sha256")).cloned());

        let stale = registered.change_to(&baked);
        assert_eq!((tags(&stale), stale.chains), (vec!["moved".into(), "new".into()], [top(&moved)].into()));
        assert_eq!((registered.change_to(&baked), registered.kept(&baked)), (Stale::default(), vec![used.clone()]));
        registered.keep.clear();
        let stale = registered.change_to(&baked);
        assert_eq!((tags(&stale), stale.blobs), (vec!["used".into()], [used.config.digest].into()));
    }
}
