//! A control plane's manifests: those that its image bakes, and the cluster file's.
//!
//! Each is applied in a pass, which the ledger in the cluster records. Any control plane may work on a pass, even
//! several at once.

pub mod baked;
mod chart;
mod client;
mod round;
mod stored;

use std::sync::Arc;

use anyhow::Result;
use kimg_model::{
    api::manifests::{ApplyNow, ApplyState, ManifestObjects, ManifestStatus},
    decisions::{
        manifests::{self, Ledger, Source},
        plan::Plan,
        workload::availability,
    },
    formats::{
        manifest::{Inventory, ObjectName},
        pki::ControlPlaneKeys,
    },
    values::{digest::Digest, secret::Secret},
};

use self::{baked::Contents, client::Client};
pub use self::{
    round::Left,
    stored::{Overtaken, Stored},
};
use super::{api::Api, nodes::Nodes};
use crate::system::progress::Progress;

pub struct Manifests {
    pub plan: Arc<Plan>,
    pub api: Api,
    pub nodes: Arc<Nodes>,
    pub progress: Progress,
}

impl Manifests {
    /// Returns the two sources, in the order in which they are applied.
    fn sources(&self) -> [Source; 2] {
        [Source::ClusterFile, self.image_source()]
    }

    fn image_source(&self) -> Source {
        Source::Recipe(self.plan.image.name.clone())
    }

    fn id(&self, source: &Source) -> Digest {
        let config = &self.plan.config;
        // The salt keeps those who can read the ledger from testing guesses at a password.
        let salt = config.control_plane.as_ref().map(ControlPlaneKeys::salt);
        match source {
            Source::ClusterFile => {
                Digest::of([&salt, &config.manifests].map(|it| it.as_ref().map_or("", Secret::expose)).concat())
            }
            Source::Recipe(_) => self.plan.image.id,
        }
    }

    fn contents(&self, source: &Source) -> Result<Contents> {
        let objects = self.plan.config.objects()?;
        if *source == Source::ClusterFile {
            return Ok(Contents { objects, ..Contents::default() });
        }
        let (mut contents, replacements) =
            (baked::read(&self.plan.image)?, Vec::from_iter(objects.iter().map(ObjectName::of)));
        let of_charts = contents.releases.iter_mut().map(|release| &mut release.objects);
        for objects in of_charts.chain([&mut contents.objects]) {
            objects.retain(|object| !manifests::is_replaced(object, &replacements));
        }
        Ok(contents)
    }

    /// Returns the generation that the node has kept. That can rise without a restart.
    fn generation(&self) -> u64 {
        self.progress.status().settings.map_or(self.plan.config.generation, |settings| settings.generation)
    }

    fn state(&self, source: &Source, ledger: &Ledger) -> ApplyState {
        let is_needless = *source == Source::ClusterFile && self.plan.config.manifests.is_none();
        match ledger.pass(source, self.id(source)) {
            Some(pass) if pass.is_finished => ApplyState::Applied,
            Some(_) => ApplyState::Applying,
            None if is_needless && !ledger.passes.contains_key(source) => ApplyState::Applied,
            None => ApplyState::NotBegun,
        }
    }

    /// Begins the passes that are due, and works on those that have not finished. Returns `None` if there are none.
    pub fn advance(&self, stored: &mut Stored, is_founding: bool) -> Result<Option<Left>> {
        let (view, image) = (self.nodes.view(), &self.plan.image);
        let nodes = Some(&view.census).filter(|_| self.nodes.is_watching());
        let has_objects = self.plan.config.manifests.is_some();
        if stored.ledger.is_cluster_file_due(self.id(&Source::ClusterFile), self.generation(), has_objects) {
            self.begin(&Source::ClusterFile, stored)?;
        }
        if is_founding || nodes.is_some_and(|nodes| stored.ledger.is_image_due(&image.name, image.id, nodes)) {
            self.begin(&self.image_source(), stored)?;
        }
        let is_open = |source: &Source, ledger: &Ledger| self.state(source, ledger) == ApplyState::Applying;
        let mut sets = Vec::new();
        for source in self.sources().into_iter().filter(|source| is_open(source, &stored.ledger)) {
            sets.push((source.clone(), self.contents(&source)?));
        }
        if sets.is_empty() {
            return Ok(None);
        }
        let mut client = Client::new(&self.api);
        if is_open(&Source::ClusterFile, &stored.ledger) {
            self.hand_back(stored, &mut client)?;
        }
        let left = round::run(&sets, stored, client)?;
        for (source, contents) in sets.iter().filter(|(source, _)| !is_open(source, &stored.ledger)) {
            let whose = if *source == Source::ClusterFile { "cluster file" } else { "image" };
            self.progress.note(&format!("applied the {whose}'s manifests: {} objects", contents.lasting().count()));
        }
        Ok(Some(left))
    }

    /// Gives the image's objects back their baked form, once the cluster file no longer replaces them.
    fn hand_back(&self, stored: &mut Stored, client: &mut Client) -> Result<()> {
        let (file, image) = (&Source::ClusterFile, &self.image_source());
        let dropped = stored.ledger.dropped(file, &Inventory::of(&self.plan.config.objects()?));
        if dropped.is_empty() || !stored.ledger.passes.contains_key(image) {
            return Ok(());
        }
        let mut refused = Inventory::default();
        for baked in self.contents(image)?.lasting().filter(|baked| manifests::is_replaced(baked, &dropped)) {
            let name = ObjectName::of(baked);
            stored.change(image, &self.api, &mut |pass| pass.owned.insert(&name))?;
            // The stub gives up the fields that only the cluster file had. A Secret takes its baked values only then.
            for (object, source) in [(baked, image), (&name.stub(), file), (baked, image)] {
                client.apply_all(&mut [object].into_iter(), None, source, &mut refused)?;
            }
        }
        Ok(())
    }

    /// Records a new pass, and with it the objects that it is about to create.
    fn begin(&self, source: &Source, stored: &mut Stored) -> Result<()> {
        let (mut client, mut owned, ledger) = (Client::new(&self.api), Inventory::default(), &mut stored.ledger);
        for name in self.contents(source)?.lasting().map(ObjectName::of) {
            let is_known = ledger.passes.values().any(|pass| pass.owned.contains(&name));
            if is_known || client.get(&name)?.is_ok_and(|live| live.is_none_or(|it| ledger.has_created(&it, source))) {
                owned.insert(&name);
            }
        }
        ledger.begin(source, self.id(source), self.generation(), owned);
        stored.save(&self.api)
    }

    /// Begins passes on the operator's order. One that is under way goes on, so that no running hook is replaced.
    pub fn apply_now(&self, which: ApplyNow) -> Result<()> {
        let stored = &mut Stored::read(&self.api)?;
        for source in &self.sources() {
            match (self.state(source, &stored.ledger), which) {
                (ApplyState::NotBegun, _) | (ApplyState::Applied, ApplyNow::Again) => self.begin(source, stored)?,
                (ApplyState::Applying, ApplyNow::Again) => {
                    stored.change(source, &self.api, &mut |pass| pass.try_all_again())?
                }
                (_, ApplyNow::IfNotBegun) => {}
            }
        }
        Ok(())
    }

    pub fn objects(&self) -> Result<ManifestObjects> {
        let of_image = self.contents(&self.image_source())?.lasting().cloned().collect();
        Ok(ManifestObjects {
            recipe: self.plan.image.name.clone(),
            of_image,
            of_cluster_file: self.plan.config.objects()?,
        })
    }

    pub fn status(&self) -> Result<ManifestStatus> {
        let (ledger, image, view) = (Stored::read(&self.api)?.ledger, &self.plan.image, self.nodes.view());
        let has_nothing_to_do =
            !baked::exist(image) && ledger.dropped(&self.image_source(), &Inventory::default()).is_empty();
        let mut status = ManifestStatus {
            image: image.id,
            of_image: if has_nothing_to_do { ApplyState::Applied } else { self.state(&self.image_source(), &ledger) },
            of_cluster_file: self.state(&Source::ClusterFile, &ledger),
            nodes_behind: manifests::nodes_behind(&image.name, image.id, &view.census).into_iter().cloned().collect(),
            missing: Vec::new(),
            unavailable: Vec::new(),
            without_address: Vec::new(),
        };
        let mut client = Client::new(&self.api);
        for source in self.sources().iter().filter(|source| self.state(source, &ledger) != ApplyState::NotBegun) {
            for name in self.contents(source)?.lasting().map(ObjectName::of) {
                match client.get(&name)? {
                    Ok(None) => status.missing.extend((!name.may_be_deleted()).then_some(name)),
                    Ok(Some(live)) if availability::lacks_address(&live) => status.without_address.push(name),
                    Ok(Some(live)) => {
                        status.unavailable.extend(availability::unavailability(&live).map(|why| (name, why)))
                    }
                    Err(why) => status.unavailable.push((name, format!("cannot be read ({why})"))),
                }
            }
        }
        Ok(status)
    }
}
