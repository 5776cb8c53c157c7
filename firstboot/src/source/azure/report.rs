//! Tells Azure's WireServer how provisioning has ended. Azure restarts a machine that never says so.

use std::time::Duration;

use anyhow::Result;
use kimg_model::{
    cloud_init::seed::Platform,
    values::{problem::Problem, template::fill},
};
use reqwest::Method;

use super::xml;
use crate::{
    source::{
        http::{Service, broken},
        platform::{self, Hint},
    },
    system::{
        machine::Machine,
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

const WIRE_SERVER: &str = "http://168.63.129.16";
const REPORT: &str = include_str!("../../../../images/templates/azure-health.xml");
const LONGEST_DESCRIPTION: usize = 512;
const PAUSE: Duration = Duration::from_secs(5);

pub struct Reporter {
    url: String,
    has_reported_failure: bool,
}

impl Reporter {
    /// Returns `None` on any other platform. The URL of a `ds=` hint stands for both of Azure's services.
    pub fn of(machine: &Machine) -> Option<Self> {
        platform::recognise(machine).filter(|(platform, _)| *platform == Platform::Azure)?;
        let url = Hint::of(machine).and_then(|hint| hint.url).unwrap_or_else(|| WIRE_SERVER.to_owned());
        Some(Self { url, has_reported_failure: false })
    }

    /// Makes the deployment fail with the reason why the seed is refused.
    pub fn failed(&mut self, problem: &Problem) {
        let description = xml::escaped(&String::from_iter(problem.to_string().chars().take(LONGEST_DESCRIPTION)));
        let details = format!("<SubStatus>ProvisioningFailed</SubStatus><Description>{description}</Description>");
        self.has_reported_failure = self.has_reported_failure
            || self.send(&format!("<State>NotReady</State><Details>{details}</Details>")).is_ok();
    }

    /// Tries once before the boot goes on, and then in the background.
    pub fn ready(self, supervisor: &Supervisor) {
        let attempt = move |Supervisor { progress, .. }: &Supervisor| {
            let outcome = self.send("<State>Ready</State>").inspect(|()| progress.note("reported ready to Azure"));
            progress.check_as_warning(Task::AzureReport, &outcome);
            if outcome.is_ok() { Next::Done } else { Next::After(PAUSE) }
        };
        if attempt(supervisor) != Next::Done {
            supervisor.repeat(Task::AzureReport, PAUSE, attempt);
        }
    }

    fn send(&self, health: &str) -> Result<()> {
        let mut service = Service::new(&self.url)?;
        service.set_header("x-ms-version", b"2012-11-30")?;
        service.set_header("x-ms-agent-name", b"kimg")?;
        service.set_header("content-type", b"text/xml; charset=utf-8")?;
        let goal = String::from_utf8_lossy(&service.required("machine/?comp=goalstate")?).into_owned();
        let value = |name| {
            anyhow::Ok(xml::text_of(&goal, name)?.ok_or_else(|| broken(format!("Azure's goal state has no `{name}`")))?)
        };
        let (incarnation, container, instance) = (value("Incarnation")?, value("ContainerId")?, value("InstanceId")?);
        let report = fill(
            REPORT,
            &[("INCARNATION", &incarnation), ("CONTAINER", &container), ("INSTANCE", &instance), ("HEALTH", &health)],
        );
        let answer = service.request(Method::POST, "machine?comp=health", Some(report))?;
        Ok(answer.map(drop).ok_or_else(|| broken("Azure takes no health report".to_owned()))?)
    }
}
