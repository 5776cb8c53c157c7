//! One round of work on the passes that have not finished. A refused object or a waiting chart holds back no other.

use anyhow::Result;
use kimg_model::{
    decisions::manifests::Source,
    formats::manifest::{Inventory, ObjectName},
    values::problem::{Code, Problem},
};
use serde_json::Value;

use super::{
    baked::Contents,
    chart::{Chart, Outcome},
    client::Client,
    stored::Stored,
};

const QUOTED_REFUSALS: usize = 3;

/// What a round has left unfinished.
#[derive(Default)]
pub struct Left {
    pub problem: Option<Problem>,
    /// The title of a hook that is running.
    pub hook: Option<String>,
}

/// `client` has the complaints about objects that the cluster file could not hand back to the image.
pub fn run(sets: &[(Source, Contents)], stored: &mut Stored, mut client: Client) -> Result<Left> {
    let (api, mut left, mut failed_hook) = (client.api, Left::default(), None);
    let is_handed_back = client.complaints.is_empty();
    let mut refused = vec![Inventory::default(); sets.len()];
    // The cluster file's Secret may need a chart's namespace, and the chart's hook may need that Secret.
    for are_definitions in [true, false] {
        for ((source, contents), refused) in sets.iter().zip(&mut refused) {
            let only = stored.ledger.passes.get(source).and_then(|pass| pass.refused.as_ref());
            let is_due = |object: &&Value| ObjectName::of(object).is_definition() == are_definitions;
            client.apply_all(&mut contents.objects.iter().filter(is_due), only, source, refused)?;
        }
    }
    for ((source, contents), refused) in sets.iter().zip(refused) {
        stored.change(source, api, &mut |pass| pass.refused = Some(refused.clone()))?;
        let (mut is_applied, mut has_open_hook) = (refused.is_empty(), false);
        for release in &contents.releases {
            match (Chart { release, source, stored, client: &mut client }).advance()? {
                Outcome::Applied => {}
                Outcome::Refused => is_applied = false,
                Outcome::HookRefused => has_open_hook = true,
                Outcome::HookRuns(title) => (left.hook, has_open_hook) = (Some(title), true),
                Outcome::HookFailed(title) => (failed_hook, has_open_hook) = (Some(title), true),
            }
        }
        // A refusal does not delay pruning, because a dropped object may hold a port or name that its successor needs.
        // But pruning would forget the objects that are still to be handed back.
        let must_wait = has_open_hook || *source == Source::ClusterFile && !is_handed_back;
        if !must_wait && (is_applied || !client.is_undecided) {
            prune(source, contents, is_applied, stored, &mut client)?;
        }
    }
    left.problem = failed_hook.map(hook_has_failed).or_else(|| refusals(&client.complaints));
    Ok(left)
}

/// Deletes the objects that the source has dropped. If that succeeds and the rest `is_applied`, the pass is finished.
fn prune(
    source: &Source,
    contents: &Contents,
    is_applied: bool,
    stored: &mut Stored,
    client: &mut Client,
) -> Result<()> {
    let (wanted, mut undeleted) = (Inventory::of(contents.lasting()), Inventory::default());
    let dropped = stored.ledger.dropped(source, &wanted);
    if !dropped.is_empty() {
        // This fails if another pass has begun, which may want these objects again.
        stored.save(client.api)?;
    }
    for name in dropped {
        if !client.delete(&name, &|live| stored.ledger.may_prune(live, source, &wanted))? {
            undeleted.insert(&name);
        }
    }
    stored.change(source, client.api, &mut |pass| {
        let mut owned = undeleted.clone();
        pass.owned.names().filter(|name| wanted.contains(name)).for_each(|name| owned.insert(&name));
        pass.charts.retain(|key, _| contents.releases.iter().any(|release| release.key() == *key));
        (pass.owned, pass.is_finished) = (owned, is_applied && undeleted.is_empty());
    })
}

fn hook_has_failed(title: String) -> Problem {
    let cause = format!("the hook {title} has failed, so the rest of its chart is not applied");
    Problem::new(Code::ManifestRefused, cause, "Read its log and mend the cause. Then delete it, and it runs again")
}

fn refusals(complaints: &[String]) -> Option<Problem> {
    let (quoted, rest) = complaints.split_at(complaints.len().min(QUOTED_REFUSALS));
    let more = if rest.is_empty() { String::new() } else { format!(" | and {} more", rest.len()) };
    let remedy = "The node keeps trying; if this lasts, correct the manifest. `kimg cluster manifests diff` lists all";
    (!quoted.is_empty())
        .then(|| Problem::new(Code::ManifestRefused, format!("the API refused {}{more}", quoted.join(" | ")), remedy))
}
