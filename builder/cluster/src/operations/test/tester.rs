//! Access to the cluster under test, which all checks share.

use std::{
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::Result;
use kimg_base::{program, wait};
use kimg_model::formats::cluster_file::ClusterFile;

use super::results::Skipped;
use crate::{
    client::Client,
    folder::Folder,
    kubernetes::{api::Api, kubectl},
};

const PER_CALL: Duration = Duration::from_secs(30);

pub struct Tester<'a> {
    folder: &'a Folder,
    pub cluster: ClusterFile,
    pub client: Client,
    pub timeout: Duration,
    /// The output folder whose kubectl to run.
    image: Option<PathBuf>,
}

impl<'a> Tester<'a> {
    pub fn new(folder: &'a Folder, image: Option<PathBuf>, timeout: Duration) -> Result<Self> {
        let (client, state) = Client::open(folder)?;
        kubectl::command(folder, image.clone())?;
        Ok(Self { folder, client, cluster: state.cluster, timeout, image })
    }

    pub fn api(&self) -> Result<Api> {
        Api::connect(self.folder, PER_CALL)
    }

    pub fn kubectl_command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = kubectl::command(self.folder, self.image.clone())?;
        command.arg(format!("--request-timeout={}s", PER_CALL.as_secs())).args(arguments);
        Ok(command)
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        program::run(&mut self.kubectl_command(arguments)?)
    }

    pub fn eventually<T>(&self, check: impl FnMut() -> Result<T>) -> Result<T> {
        until(self.timeout, check)
    }
}

/// Repeats a check until it passes or is skipped. If the time runs out, the error is that of the last attempt.
pub fn until<T>(timeout: Duration, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    wait::until("a check to pass", Duration::MAX, || match check() {
        Err(error) if error.is::<Skipped>() || started.elapsed() >= timeout => Err(wait::Final(error).into()),
        outcome => outcome,
    })
}
