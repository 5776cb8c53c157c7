//! Boots an image in a temporary lab with no route out and checks the cluster, for `kimg test`.

mod test_lab;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kimg_base::{
    interrupt,
    output::{description::Description, format::Format},
};
use kimg_cluster::operations::test::results::Results;
use kimg_model::values::{
    lifetime::Lifetime,
    version::{Minor, Version},
};

use self::test_lab::TestLab;
use super::declare::Shape;
use crate::state::{image::Image, lab::Driver};

pub struct Options {
    /// The output folder of the image to test.
    pub image: PathBuf,
    /// The output folder of an older image, to test the upgrade from it and the way back.
    pub from: Option<PathBuf>,
    pub shape: Shape,
    /// How long each check may take. The default depends on the driver.
    pub timeout: Option<Lifetime>,
    /// The folder in which a subfolder with logs is created after a failure.
    pub logs: PathBuf,
}

impl Options {
    fn timeout(&self) -> Lifetime {
        let minutes = if self.shape.driver() == Driver::Container { 1 } else { 20 };
        self.timeout.unwrap_or(Lifetime(time::Duration::minutes(minutes)))
    }

    /// Returns the shape, with one worker if neither a number of workers nor a cluster file was given.
    fn shape(&self) -> Shape {
        Shape { workers: self.shape.workers.or(self.shape.cluster.is_none().then_some(1)), ..self.shape.clone() }
    }
}

/// Adds each check to `results` as it finishes. If any has failed, returns the folder with the saved logs.
pub fn run(options: &Options, results: &mut Results) -> Result<Option<PathBuf>> {
    Image::disk_in(&options.image)?;
    if let Some(old) = &options.from {
        Image::disk_in(old)?;
        for output in [old, &options.image] {
            Format::Update.find_in(output).context("--from needs an update of each image")?;
        }
    }
    let logs = in_new_lab(options, &options.image, results, check_boot_and_reboot)?;
    match &options.from {
        Some(old) if logs.is_none() => in_new_lab(options, old, results, |lab, results| {
            check_upgrade_and_downgrade(lab, old, &options.image, results)
        }),
        Some(_) => results.skip(&["upgrade"], "the new image has already failed a check").map(|()| logs),
        None => Ok(logs),
    }
}

/// Runs `checks` in a temporary lab. If any has failed, returns the folder with the saved logs.
fn in_new_lab(
    options: &Options,
    image: &Path,
    results: &mut Results,
    checks: impl FnOnce(&TestLab, &mut Results) -> Result<()>,
) -> Result<Option<PathBuf>> {
    let (lab, remove_lab) = TestLab::new(options.timeout())?;
    let work = || {
        lab.declare(image, &options.shape())?;
        checks(&lab, results)?;
        results.has_failure().then(|| lab.save_logs(&options.logs)).transpose()
    };
    interrupt::with_clean_up(work, remove_lab)
}

fn check_boot_and_reboot(lab: &TestLab, results: &mut Results) -> Result<()> {
    if !(results.check("boot", || lab.switch_on())? && lab.check_cluster("", results)?) {
        return results.skip(&["reboot"], "an earlier check has failed");
    }
    lab.survives("reboot", results, || lab.switch_off().and_then(|()| lab.switch_on()))?;
    Ok(())
}

fn check_upgrade_and_downgrade(lab: &TestLab, old: &Path, new: &Path, results: &mut Results) -> Result<()> {
    if !(results.check("old image", || lab.switch_on().and_then(|on| lab.wait_until_ready().map(|()| on)))?
        && lab.survives("upgrade", results, || lab.upgrade(new, &[]))?)
    {
        return results.skip(&["going back"], "an earlier check has failed");
    }
    let described = Description::load(old)?;
    // kimg 0.1 cannot keep the new image's container images. Its manifests should stop using them, as the checks verify.
    let options: &[_] = if described.image.is_of_first_release() { &["--allow-dropped-images"] } else { &[] };
    match why_no_downgrade(&described, &Description::load(new)?) {
        Some(why) => results.skip(&["going back"], &why),
        None => lab.survives("going back", results, || lab.upgrade(old, options)).map(drop),
    }
}

/// Returns why the cluster cannot go back from `new` to `old`, if it cannot.
///
/// Neither Kubernetes nor etcd can read the data of a later minor version.
fn why_no_downgrade(old: &Description, new: &Description) -> Option<String> {
    let minors = |Description { image, .. }: &Description| {
        let etcd = image.kubernetes.etcd_version.parse::<Version>().ok();
        [("Kubernetes", Some(Minor::of(image.kubernetes.version))), ("etcd", etcd.map(Minor::of))]
    };
    minors(old).into_iter().zip(minors(new)).find_map(|((program, old), (_, new))| {
        old.zip(new)
            .filter(|(old, new)| old < new)
            .map(|(old, new)| format!("{program} cannot go back from {new} to {old}"))
    })
}
