//! Takes a rendered chart through its steps, from wherever the ledger says that it is.

use anyhow::{Context, Result};
use kimg_model::{
    decisions::manifests::Source,
    formats::manifest::{Hook, Inventory, ObjectName, Release, Run, Seen, Step, Verdict},
};
use serde_json::Value;

use super::{
    client::Client,
    stored::{Overtaken, Stored},
};

pub enum Outcome {
    Applied,
    /// For this and the next, the client has the complaints.
    Refused,
    HookRefused,
    /// This and the next have the title of the hook's Job or Pod.
    HookRuns(String),
    HookFailed(String),
}

pub struct Chart<'a, 'b> {
    pub release: &'a Release,
    pub source: &'a Source,
    pub stored: &'a mut Stored,
    pub client: &'a mut Client<'b>,
}

impl Chart<'_, '_> {
    /// Takes every step that needs no waiting.
    pub fn advance(&mut self) -> Result<Outcome> {
        loop {
            if let Some(outcome) = self.take_step()? {
                return Ok(outcome);
            }
        }
    }

    /// Returns `None` if there is more to do at once.
    fn take_step(&mut self) -> Result<Option<Outcome>> {
        let pass = self.stored.ledger.passes.get(self.source).context("the ledger has no pass")?;
        let run = pass.charts.get(&self.release.key()).cloned().unwrap_or_default();
        if run.has_ended() {
            return Ok(Some(Outcome::Applied));
        }
        let stamp = format!("{}-{}", pass.number, run.step);
        match self.release.steps(&run).into_iter().nth(run.step) {
            None => return self.save(run.ended(self.release)).map(|()| None),
            Some(Step::Run(hook)) => {
                return match self.run_hook(hook, &run, &stamp) {
                    Err(error) if !error.is::<Overtaken>() && !error.is::<reqwest::Error>() => {
                        self.client.complaints.push(format!("the hook {}: {error:#}", hook.title()));
                        Ok(Some(Outcome::HookRefused))
                    }
                    outcome => outcome,
                };
            }
            Some(Step::Delete(objects)) => {
                for object in objects {
                    if !self.client.delete(&ObjectName::of(&object), &|_| true)? {
                        return Ok(Some(Outcome::HookRefused));
                    }
                }
            }
            Some(Step::Apply(objects)) => {
                let mut refused = Inventory::default();
                self.client.apply_all(&mut objects.iter(), run.refused.as_ref(), self.source, &mut refused)?;
                if !refused.is_empty() {
                    let mut stuck = run;
                    stuck.refused = Some(refused);
                    let are_hooks = objects.iter().any(|object| Hook::of(object).is_some());
                    return self
                        .save(stuck)
                        .map(|()| Some(if are_hooks { Outcome::HookRefused } else { Outcome::Refused }));
                }
            }
        }
        self.save(run.at_next_step()).map(|()| None)
    }

    fn run_hook(&mut self, hook: Hook, run: &Run, stamp: &str) -> Result<Option<Outcome>> {
        let (api, collection) = (self.client.api, hook.collection().unwrap_or_default());
        let live = api.get::<Value>(&format!("{collection}/{}", hook.name()))?;
        let mut outcome = Outcome::HookRuns(hook.title());
        match hook.verdict(live.as_ref(), stamp, run.seen) {
            Verdict::Succeeded => return self.save(run.at_next_step()).map(|()| None),
            Verdict::Create => {
                self.save(run.having_seen(Seen::Nothing))?;
                // This fails if another node has run the hook and deleted it since the ledger was read.
                self.stored.save(api)?;
                api.create(&collection, &hook.stamped(stamp))?;
            }
            Verdict::DeleteOld => api.delete(&format!("{collection}?{}", hook.old_one_query(stamp)))?,
            Verdict::Wait => self.save(run.having_seen(Seen::Running))?,
            Verdict::Failed => {
                self.save(run.having_seen(Seen::Failed))?;
                outcome = Outcome::HookFailed(hook.title());
            }
        }
        Ok(Some(outcome))
    }

    fn save(&mut self, run: Run) -> Result<()> {
        self.stored
            .change(self.source, self.client.api, &mut |pass| _ = pass.charts.insert(self.release.key(), run.clone()))
    }
}
