//! What the agent does for each route. `kimg_model::api::routes` says who may call which.

use std::io::{Cursor, Read};

use anyhow::Result;
use kimg_model::{
    api::{
        clock::{Reading, SignedReading},
        endpoint::{Access, Endpoint},
        founding::FoundingRecord,
        join::{self, Revocations},
        routes::{self, Route},
        transfer::RangeRequest,
    },
    formats::pki::{Grant, Holder},
    values::{
        peer::Peer,
        problem::{Code, Problem},
    },
};
use serde::{Serialize, de::DeserializeOwned};

use super::{baked, settings};
use crate::{
    admission::Caller,
    agent::Agent,
    containerd::Containerd,
    diagnostics::{logs, support},
    etcd, power,
    system::wall_clock,
    update::name_full_disk,
};

pub enum Answer {
    Json(String),
    /// A read error breaks the connection, so that the caller cannot mistake a partial body for a complete one.
    Stream(Box<dyn Read + Send>),
    /// A stream in Prometheus' text format.
    Metrics(Box<dyn Read + Send>),
}

impl Agent {
    /// Answers an authorised request. A refusal is a `Problem`; any other error may be temporary.
    pub fn answer(&self, caller: &Caller, route: Route, path: &str, body: &mut dyn Read) -> Result<Answer> {
        // Parses each JSON route's request, and checks the result against the route's response type.
        macro_rules! dispatch {
            ($($name:ident($request:pat) => $handler:expr,)* ; $($other:tt)*) => {
                match route {
                    $(Route::$name => {
                        let $request: <routes::$name as Endpoint>::Request = parse(route, body)?;
                        json::<routes::$name>($handler)
                    })*
                    $($other)*
                }
            };
        }
        let machine = &self.supervisor.machine;
        dispatch! {
            Status(()) => self.measured_status(),
            ListNodes(()) => self.nodes.view().census.known_nodes(),
            ListBaked(()) => baked::look(&self.image)?,
            CheckWorkloads(unhealthy) => self.check_workloads(&unhealthy)?,
            ReadLog(request) => logs::read(machine, &request, log_reach(&caller.grant))?,
            ListScrapeTargets(()) => self.scrape_targets()?,
            Power(request) => power::act(self, caller.grant.holder.name(), request)?,
            CheckReset(consent) => power::check_reset(self, consent)?,
            LogIn(public_key) => self.log_in(&caller.grant, &public_key)?,
            RevokeDelegates(more) => self.revoked_delegates.add(machine, &more)?,
            ListRevokedDelegates(()) => self.revoked_delegates.list().clone(),
            ReadClock(nonce) => {
                let reading = Reading { nonce, time: machine.clock.utc(), is_synchronised: wall_clock::is_synchronised() };
                SignedReading::new(&reading, &self.config.credential)?
            },
            GetUpdate(()) => self.updates.status(self.etcd.get())?,
            BeginTrial(request) => self.updates.begin_trial(request)?,
            KeepImages(names) => self.updates.keep_images(&names)?,
            ReleaseImages(needed) => Containerd::connect()?.release(&self.image, &needed)?,
            BeginTransfer(request) => self.updates.begin_transfer(&caller.grant, request).map_err(name_full_disk)?,
            SwitchWorkloads(image) => self.updates.switch_workloads(image).map_err(name_full_disk)?,
            ListManifests(()) => self.manifests()?.objects()?,
            GetManifestStatus(()) => self.manifests()?.status()?,
            ApplyManifests(which) => self.manifests()?.apply_now(which)?,
            GetSettings(()) => settings::outline(machine)?,
            OfferSettings(offer) => settings::offer(offer, &self.supervisor)?,
            PublishSettings(signed) => self.admission()?.publish(&signed, &self.nodes.view())?,
            FetchSettings(()) => self.admission()?.settings_for(caller, &self.nodes.view())?,
            GetRotationOutlook(()) => self.rotation_outlook()?,
            EraseIdleSlot(()) => self.updates.erase_idle_slot()?,
            ListSecrets(after) => self.stored_secrets()?.list(after.as_deref())?,
            ReplaceSecrets(secrets) => self.stored_secrets()?.replace(&secrets)?,
            GetFoundingRecord(()) => self.founding_record(caller),
            ReportHistory(has_run) => self.evidence.record_call(&caller.grant.holder, has_run)?,
            Join(request) => self.join(caller, &request)?,
            FetchPolicy(request) => self.fetch_policy(caller, &request)?,
            FetchMesh(request) => self.fetch_mesh(caller, &request)?,
            Revoke(more) => self.revoke(&more)?,
            Exclude(more) => self.etcd_gateway()?.exclude(&more)?,
            ListExclusions(()) => self.etcd_gateway()?.exclusions()?,
            Remove(removal) => self.member()?.remove(removal)?,
            RaiseTombstones(tombstones) => self.member()?.raise_tombstones(&tombstones)?,
            Leave(name) => self.leave(&name)?,
            CheckRemoval(name) => self.check_removal(caller, &name)?,
            GetEtcd(()) => self.member()?.report()?,
            CompareEtcd(()) => self.member()?.compare()?,
            DefragmentEtcd(request) => self.member()?.defragment(request)?,
            DisarmEtcd(()) => self.member()?.disarm()?,
            RepairEtcd(()) => self.member()?.repair()?,
            GetEtcdInventory(()) => self.member()?.inventory()?,
            PrepareOwnData(()) => self.member()?.prepare_own_data()?,
            PrepareEmpty(()) => self.member()?.prepare_empty()?,
            SwitchToRestored(cluster) => self.member()?.switch_to_restored_cluster(cluster)?,
            RestartKubernetes(()) => self.restart_kubernetes()?,
            ;
            Route::StageUpdate => json::<routes::StageUpdate>(self.updates.receive(&caller.grant, body)?),
            Route::SendRanges => json::<routes::SendRanges>(self.updates.take_ranges(body).map_err(name_full_disk)?),
            Route::FetchRanges => Ok(Answer::Stream(Box::new(Cursor::new(self.share(caller, parse(route, body)?)?)))),
            Route::PrepareSnapshot => json::<routes::PrepareSnapshot>(self.member()?.prepare_snapshot(body)?),
            Route::TakeSnapshot => Ok(Answer::Stream(Box::new(self.member()?.snapshot()?))),
            Route::FetchSupport => Ok(Answer::Stream(Box::new(Cursor::new(support::archive(machine)?)))),
            Route::FetchMetrics => {
                let source = path.trim_start_matches(routes::FetchMetrics::PATH).parse().map_err(anyhow::Error::msg)?;
                Ok(Answer::Metrics(self.metrics(source, &caller.grant)?))
            }
            Route::FetchSnapshot => {
                let name = path.trim_start_matches(routes::FetchSnapshot::PATH).parse().map_err(anyhow::Error::msg)?;
                Ok(Answer::Stream(Box::new(self.member()?.stored_snapshot(name)?)))
            }
        }
    }

    fn founding_record(&self, caller: &Caller) -> FoundingRecord {
        if let Holder::Node { name, address } = caller.grant.holder.clone() {
            self.etcd_callers.note(Peer { name, address });
        }
        self.etcd.get().map(etcd::LocalMember::record).unwrap_or_default()
    }

    fn join(&self, caller: &Caller, request: &join::Request) -> Result<join::Certificates> {
        let admission = self.admission()?;
        self.refuse_removed(&request.name, &caller.grant)?;
        admission.admit(caller, request, &self.nodes.view())
    }

    fn share(&self, caller: &Caller, RangeRequest { order, wanted }: RangeRequest) -> Result<Vec<u8>> {
        let now = self.supervisor.machine.clock.utc();
        let (update, signer) = order.verify(&self.config.trusted_operator_cas(), &caller.grant, now)?;
        self.check_delegate(&signer)?;
        self.updates.share(update, &wanted)
    }

    fn revoke(&self, more: &Revocations) -> Result<Revocations> {
        let all = self.admission()?.revoke(more)?;
        self.admission()?.enforce_exclusions(&self.nodes.view())?;
        Ok(all)
    }
}

fn log_reach(caller: &Grant) -> logs::Reach {
    if Access::Operator.allows(caller) { logs::Reach::Everything } else { logs::Reach::System }
}

fn parse<T: DeserializeOwned>(route: Route, body: &mut dyn Read) -> Result<T> {
    let mut json = Vec::new();
    body.read_to_end(&mut json)?;
    serde_json::from_slice(if json.is_empty() { b"null" } else { &json }).map_err(|error| match route {
        // serde's message could quote a secret.
        Route::OfferSettings => {
            let remedy = "Use a kimg no newer than the node's";
            Problem::new(Code::SettingsRefused, "the node cannot read the settings", remedy).into()
        }
        _ => error.into(),
    })
}

fn json<R: Endpoint<Response: Serialize>>(response: R::Response) -> Result<Answer> {
    Ok(Answer::Json(serde_json::to_string(&response)?))
}
