//! Reads the manifests that a recipe names, and finds the container images that they need.

use std::{
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail, ensure};
use kimg_base::{
    documents::{Invisible, manifests_in, read_document},
    hint::Hinted,
    oci::Reference,
    size::Size,
};
use kimg_model::formats::manifest::{Documents, Inventory, MAX_DATA_SIZE, Object, Secret};
use serde_json::json;
use toml::Spanned;

use super::{
    addons,
    inputs::{Manifests, Mentioned, RenderedChart, WantedImage},
    patterns,
    schema::{RELATIVE, Recipe},
};

const MAX_SIZE: u64 = 32 << 20;
/// The limit for all files together, with YAML aliases expanded. The largest bundles of CRDs have about 200,000 values.
const MAX_TOTAL_VALUES: usize = 2_000_000;
const MAX_TOTAL_SIZE: usize = 128 << 20;

/// The namespaces that every cluster has.
const BUILT_IN_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

/// Counts the values and bytes of manifests before their YAML aliases are expanded.
#[derive(Default)]
pub struct Budget {
    values: usize,
    bytes: usize,
}

impl Budget {
    /// Adds a file: its size with aliases expanded, and the length of its text.
    pub fn spend(&mut self, (values, bytes): (usize, usize), length: usize, file: &str) -> Result<(), Hinted> {
        (self.values, self.bytes) = (self.values + values, self.bytes + bytes.max(length));
        if self.values > MAX_TOTAL_VALUES || self.bytes > MAX_TOTAL_SIZE {
            let size = Size(MAX_TOTAL_SIZE as u64);
            let problem = format!("with {file}, the manifests hold more than {MAX_TOTAL_VALUES} values or {size}");
            return Err(Hinted::new(problem, "apply some of them with kubectl"));
        }
        Ok(())
    }
}

impl Recipe {
    /// Adds the rendered charts to the manifests, with a Namespace for each release whose namespace nothing defines.
    pub(crate) fn add_rendered(&mut self, charts: Vec<RenderedChart>) -> Result<()> {
        let (mut manifests, skipped) = (std::mem::take(&mut self.manifests), self.containers.skip.iter().collect());
        for chart in &charts {
            if chart.objects.is_empty() {
                manifests.warnings.push(format!("the chart {} renders no object", chart.name));
            }
            chart.objects.iter().try_for_each(|object| manifests.review(object, &skipped))?;
        }
        manifests.charts = charts;
        for namespace in BTreeSet::from_iter(manifests.charts.iter().map(|chart| chart.namespace.clone())) {
            let json = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": namespace } });
            let made = Object { place: "[[charts]]".to_owned(), json, images: Vec::new(), mentions: Vec::new() };
            if !BUILT_IN_NAMESPACES.contains(&&*namespace)
                && manifests.all_objects().all(|it| it.title() != made.title())
            {
                manifests.objects.push(made);
            }
        }
        manifests.check_secrets(self)?;
        manifests.check_count()?;
        self.manifests = manifests;
        Ok(())
    }
}

impl Manifests {
    pub(super) fn load(recipe: &Recipe) -> Result<Self> {
        let (mut manifests, skipped) = (Self::default(), recipe.containers.skip.iter().collect());
        for object in addons::objects(&recipe.addons.iter().map(|name| name.0).collect())? {
            manifests.add(object, &skipped)?;
        }
        for (file, documents) in read(recipe, &mut manifests.warnings)? {
            let objects = documents.objects().map_err(|error| explained(error, &file))?;
            if objects.is_empty() {
                manifests.warnings.push(format!("{}: the file contains no object", file.display()));
            }
            objects.into_iter().try_for_each(|object| manifests.add(object, &skipped))?;
            manifests.files.push(file);
        }
        manifests.check_secrets(recipe)?;
        manifests.check_count()?;
        Ok(manifests)
    }

    fn check_secrets(&self, recipe: &Recipe) -> Result<()> {
        let public = &recipe.kubernetes.public_secrets;
        let secrets = self.all_objects().filter_map(|object| Some((Secret::of(&object.json)?, &object.place)));
        let secrets = Vec::from_iter(secrets);
        let known: HashSet<_> = secrets.iter().map(|(secret, _)| secret.to_string()).collect();
        let is_complete = self.charts.len() == recipe.chart_entries.len();
        if let Some(name) = public.iter().find(|name| is_complete && !known.contains(name.get_ref().trim())) {
            let hint = "write it as NAMESPACE/NAME, with `default` for a Secret that has no namespace";
            return Err(recipe.mistake(name, "no manifest has this Secret", hint));
        }
        let public: HashSet<_> = public.iter().map(|name| name.get_ref().trim()).collect();
        let exposed = secrets.iter().filter(|(it, _)| it.has_data() && !public.contains(&*it.to_string()));
        let exposed: String = exposed.map(|(secret, place)| format!("\n  {place}: \"{secret}\"")).collect();
        ensure!(
            exposed.is_empty(),
            "anyone who has the image could read these Secrets:{exposed}\nhint: move them to the cluster file's \
             `manifests`; list one that contains nothing secret under [kubernetes] public-secrets"
        );
        Ok(())
    }

    /// The cluster stores the objects' names, so that a later image can prune them.
    fn check_count(&self) -> Result<()> {
        let size = json!(Inventory::of(self.all_objects().map(|object| &object.json))).to_string().len();
        let (count, limit) = (self.all_objects().count(), Size(Inventory::LARGEST as u64));
        ensure!(
            size <= Inventory::LARGEST,
            "the names of the {count} objects take more than {limit}; apply some of them with kubectl"
        );
        Ok(())
    }

    fn add(&mut self, object: Object, skipped: &BTreeSet<&Reference>) -> Result<()> {
        if object.is_non_install_hook() {
            let reason = "because it is a Helm hook that does not run at installation";
            self.warnings.push(format!("{}: {} is left out, {reason}", object.place, object.title()));
            return Ok(());
        }
        self.review(&object, skipped)?;
        self.objects.push(object);
        Ok(())
    }

    /// Notes the images that an object needs, and what deserves a warning.
    fn review(&mut self, object: &Object, skipped: &BTreeSet<&Reference>) -> Result<()> {
        let title = object.title();
        let mut warn = |place: &str, text: String| self.warnings.push(format!("{place}: {text}"));
        ensure!(
            !object.has_too_much_data(),
            "{}: {title} holds more than the {} that Kubernetes takes; split it, or put the data in an image",
            object.place,
            Size(MAX_DATA_SIZE as u64)
        );
        if object.has_impossible_kind() {
            warn(&object.place, format!("the cluster will refuse {title}; write its kind as in `ConfigMap`"));
        }
        if object.looks_like_an_operator() {
            let hint = "list the images that it starts under [containers] pull";
            warn(&object.place, format!("{title} looks like part of an operator; {hint}"));
        }
        for found in &object.images {
            let reference = match found.image.parse::<Reference>() {
                Ok(reference) if skipped.contains(&reference) => continue,
                Ok(reference) => reference,
                // A custom resource, such as a policy, may contain patterns where a pod has image names.
                Err(_) if object.is_custom() => {
                    warn(
                        &found.place,
                        format!("{:?} in {title} is not an image name, so nothing is baked", found.image),
                    );
                    continue;
                }
                Err(error) => bail!("{}: {error}", found.place),
            };
            let cause = match found.pull_policy.as_deref() {
                Some("Always") => Some("has imagePullPolicy Always"),
                None if reference.tag.as_deref() == Some("latest") => Some("uses :latest with no imagePullPolicy"),
                _ => None,
            };
            if let Some(cause) = cause {
                let hint = "so it needs a registry although its image is baked; set imagePullPolicy to IfNotPresent";
                warn(&found.place, format!("the container `{}` of {title} {cause}, {hint}", found.container));
            }
            self.images.push(WantedImage { reference, place: found.place.clone() });
        }
        for mention in &object.mentions {
            let Ok(reference) = mention.image.parse() else { continue };
            let image = WantedImage { reference, place: mention.place.clone() };
            self.mentions.push(Mentioned { image, by: format!("`{}` of {title}", mention.setting) });
        }
        Ok(())
    }
}

/// Reads every manifest, and checks the total size before any YAML alias is expanded.
fn read(recipe: &Recipe, warnings: &mut Vec<String>) -> Result<Vec<(PathBuf, Documents)>> {
    let (mut all, mut seen, mut budget) = (Vec::new(), HashSet::new(), Budget::default());
    for pattern in &recipe.kubernetes.manifests {
        for file in matches(recipe, pattern)?.into_iter().filter(|file| seen.insert(file.clone())) {
            let text = read_document(&file, MAX_SIZE)?;
            let documents = Documents::read(&file.to_string_lossy(), &text).map_err(|error| explained(error, &file))?;
            let spent = budget.spend(documents.size(), text.len(), &file.to_string_lossy());
            spent.map_err(|error| recipe.mistake(pattern, error.problem, error.hint))?;
            if let Some(stray) = Invisible::at_keys(&text).next() {
                warnings.push(format!("{} {stray}; {}", file.display(), Invisible::REMEDY));
            }
            all.push((file, documents));
        }
    }
    Ok(all)
}

/// Adds a hint to a parse error if the file has an invisible character. YAML reads a no-break space as part of a word.
fn explained(error: String, file: &Path) -> anyhow::Error {
    match read_document(file, MAX_SIZE).ok().and_then(|text| Invisible::by_line(&text).next()) {
        Some(stray) => anyhow!("{error}\nhint: {stray}; {}", Invisible::REMEDY),
        None => anyhow!(error),
    }
}

/// Returns the files that an entry names, sorted: one file, the manifests in a folder, or the matches of a pattern.
fn matches(recipe: &Recipe, pattern: &Spanned<PathBuf>) -> Result<Vec<PathBuf>> {
    let whole = recipe.locate(pattern);
    let mut files = if whole.is_dir() { manifests_in(&whole)? } else { patterns::expand(recipe, pattern)? };
    files.retain(|file| file.is_file());
    files.sort();
    if files.is_empty() {
        return Err(recipe.mistake(pattern, format!("no manifest matches {}", pattern.get_ref().display()), RELATIVE));
    }
    Ok(files)
}
