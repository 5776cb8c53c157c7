//! Applies the manifests that the recipe baked. Any control plane may do it, and several at once do no harm.

use std::{path::Path, process::Command, thread};

use anyhow::Result;
use kimg_model::{
    digest::Digest,
    manifest::{DEFINITIONS_PATH, History, OBJECTS_PATH},
    problem::Problem,
};
use serde_json::json;

use super::{api::Api, objects::ConfigMap};
use crate::{
    progress::Progress,
    system::{command, files},
};

/// Has a key for each image whose manifests were applied, and names the last.
const COLLECTION: &str = "/api/v1/namespaces/kube-system/configmaps";
const RECORD: &str = "kimg-manifests";
const LAST_KEY: &str = "last";
const OWN_LAST_IMAGE: &str = "/var/lib/kimg/manifests-image.json";
const QUOTED_LINES: usize = 3;

/// Returns after one attempt. An object may have to wait for a webhook, and so for the boot, so retries run beside it.
pub fn start(image: Digest, api: Api, progress: &Progress) {
    if ![DEFINITIONS_PATH, OBJECTS_PATH].iter().any(|path| Path::new(path).exists()) {
        return;
    }
    progress.waiting_for("the image's manifests to be applied");
    if ensure(image, &api, progress).is_err() {
        let progress = progress.clone();
        thread::spawn(move || progress.retry("manifests", || ensure(image, &api, &progress)));
    }
}

fn ensure(image: Digest, api: &Api, progress: &Progress) -> Result<()> {
    let path = format!("{COLLECTION}/{RECORD}");
    let record = api.get::<ConfigMap>(&path)?.unwrap_or_default().data;
    let history = History {
        ever_applied: record.contains_key(&image.hex()),
        applied_last: record.get(LAST_KEY) == Some(&image.hex()),
        image_changed: files::read_json::<Digest>(OWN_LAST_IMAGE)?.is_some_and(|last| last != image),
    };
    if history.calls_for_applying() {
        apply()?;
        api.create(COLLECTION, &json!({ "metadata": { "name": RECORD } }))?;
        api.patch(&path, &json!({ "data": { image.hex(): "applied", LAST_KEY: image.hex() } }))?;
        progress.note("applied the image's manifests");
    }
    files::write(OWN_LAST_IMAGE, serde_json::to_vec(&image)?, files::PUBLIC).map(drop)
}

/// kubectl goes on past an object that is refused, so one bad object holds back no other.
fn apply() -> Result<()> {
    let apply_list = |path: &str| match Path::new(path).exists() {
        true => {
            kubectl(&["apply", "--server-side", "--force-conflicts", "--field-manager=kimg", "-o=name", "-f", path])
        }
        false => Ok(String::new()),
    };
    let definitions = apply_list(DEFINITIONS_PATH).and_then(|names| {
        let crds: Vec<_> = names.lines().filter(|name| name.starts_with("customresourcedefinition")).collect();
        // Waiting for each is slow. Should an earlier one lag, its objects get through at the next attempt.
        crds.last().map_or(Ok(()), |last| kubectl(&["wait", "--for=condition=Established", last]).map(drop))
    });
    definitions.and(apply_list(OBJECTS_PATH)).map(drop)
}

fn kubectl(arguments: &[&str]) -> Result<String> {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(arguments).args(["--kubeconfig=/etc/kubernetes/admin.conf", "--cache-dir=/run/kimg/kubectl"]);
    command::run(&mut kubectl).map_err(|error| {
        let said = error.to_string().lines().take(QUOTED_LINES).collect::<Vec<_>>().join(" | ");
        let remedy = "The node keeps trying; if this lasts, correct the manifest and build the image again";
        Problem::new("manifest-refused", format!("a baked manifest was not applied: {said}"), remedy).into()
    })
}
