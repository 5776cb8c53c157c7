//! `kimg cluster kubeconfig`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, builder::NonEmptyStringValueParser};
use kimg_cluster::{Folder, kubeconfig};
use kimg_model::values::lifetime::Lifetime;

use crate::{stdout, target};

#[derive(Args)]
pub struct Kubeconfig {
    /// The user, who has only the rights that RBAC gives them [default: the administrator]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// A group that the user is in. May be repeated
    #[arg(long, value_name = "NAME", requires = "user", value_parser = NonEmptyStringValueParser::new())]
    group: Vec<String>,
    /// How long it is valid, as in 30m, 8h or 7d. It cannot be revoked earlier [default: 8h for a user, else 365d]
    #[arg(long, value_name = "SPAN")]
    lifetime: Option<Lifetime>,
    /// Add it to this kubeconfig, which only its owner may then read [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Kubeconfig {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::report_target(folder)?;
        let (lifetime, file) = (self.lifetime.map(|span| span.0), self.out.filter(|path| path != "-"));
        let text =
            kubeconfig::run(folder, kubeconfig::Options { user: self.user, groups: self.group, lifetime, file })?;
        text.map_or(Ok(()), stdout::print)
    }
}
