//! `kimg cluster kubeconfig`. It needs no running cluster: the folder contains the Kubernetes CA.

mod groups;
mod merge;

use std::{
    collections::BTreeSet,
    io::Write,
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use kimg_base::{atomic, destination::Destination, documents::read_text, note};
use kimg_model::{
    api::login::ADMINISTRATORS,
    formats::{
        cluster_file::ClusterFile,
        pki::{ClusterKeys, Identity, Subject, renewal::Expiry},
    },
    values::{endpoint::Endpoint, lifetime::Lifetime, name::Name, yaml},
};
use time::{Duration, OffsetDateTime};

use self::merge::{Access, Config};
use crate::folder::{Folder, addresses};

const USERS_LIFETIME: Duration = Duration::hours(8);
const MAX_SIZE: u64 = 64 << 20;

pub struct Options {
    /// `None` for the administrator.
    pub user: Option<String>,
    pub groups: Vec<String>,
    pub lifetime: Option<Duration>,
    /// The kubeconfig to add the user to.
    pub file: Option<PathBuf>,
}

/// Issues a certificate. Returns a kubeconfig with only that user, unless it was added to a file.
pub fn run(folder: &Folder, options: Options) -> Result<Option<String>> {
    let (keys, state) = folder.cluster()?;
    ensure!(
        options.groups.iter().all(|group| group != "system:masters"),
        "nothing can take the rights of system:masters away again; use --group {}",
        administrator().organization.unwrap_or_default()
    );
    let mut groups = BTreeSet::from_iter(options.groups).into_iter();
    let (subject, usual) = match options.user {
        Some(common_name) => (Subject { common_name, organization: groups.next(), ..administrator() }, USERS_LIFETIME),
        None => (administrator(), Lifetime::default().0),
    };
    let lifetime = options.lifetime.unwrap_or(usual);
    let access = issue(folder, &state.cluster, &keys, &subject, groups.collect(), lifetime)?;
    let text = alone(&access)?;
    options.file.iter().try_for_each(|file| add_to(file, &access))?;
    if let Some(expiry) = expiry(&text) {
        note!("the kubeconfig of {} is valid until {} UTC", subject.common_name, expiry.moment());
    }
    Ok(options.file.is_none().then_some(text))
}

fn add_to(file: &Path, access: &Access) -> Result<()> {
    let destination = Destination::new(file)?;
    let mut draft = atomic::draft(&destination.path, atomic::PRIVATE)?;
    let _lock = lock_as_kubectl_does(file)?;
    let mut config = Config::default();
    if let Some(old) = destination.existing_file()? {
        config = read_text(&destination.path, MAX_SIZE).and_then(|text| Config::parse(&text)).with_context(|| {
            format!("{} is not a kubeconfig, and was left as it is; give --out another file", file.display())
        })?;
        // Under sudo, the file keeps its owner. Only root may change the owner, so a failure is ignored.
        let old = old.metadata()?;
        fchown(draft.as_file(), Some(old.uid()), Some(old.gid())).ok();
    }
    let context = config.add(access);
    draft.write_all(config.to_text()?.as_bytes()).with_context(|| format!("cannot write {}", file.display()))?;
    atomic::persist(draft, &destination.path)?;
    let others = if config.users() > 1 { "; the file contains other users' credentials too" } else { "" };
    note!("the current context of {} is now {context}{others}", file.display());
    Ok(())
}

fn lock_as_kubectl_does(file: &Path) -> Result<tempfile::TempPath> {
    let lock = std::path::absolute(file.with_added_extension("lock"))?;
    let empty = atomic::draft(&lock, atomic::PRIVATE)?;
    empty.persist_noclobber(&lock).map_err(|failure| failure.error).with_context(|| {
        format!("another program is changing {}; if none is, remove {}", file.display(), lock.display())
    })?;
    Ok(tempfile::TempPath::try_from_path(lock)?)
}

pub fn administrator() -> Subject {
    Subject::client("kubernetes-admin", ADMINISTRATORS)
}

pub fn mint(
    folder: &Folder,
    cluster: &ClusterFile,
    keys: &ClusterKeys,
    subject: &Subject,
    lifetime: Duration,
) -> Result<String> {
    alone(&issue(folder, cluster, keys, subject, Vec::new(), lifetime)?)
}

/// Returns a kubeconfig for a certificate that a control plane has issued.
pub fn of_user(cluster: &Name, server: Option<Endpoint>, ca: &str, user: &Identity) -> Result<String> {
    alone(&Access::new(cluster.to_string(), server, ca, user))
}

fn alone(access: &Access) -> Result<String> {
    let mut config = Config::default();
    config.add(access);
    config.to_text()
}

fn issue(
    folder: &Folder,
    cluster: &ClusterFile,
    keys: &ClusterKeys,
    subject: &Subject,
    further_groups: Vec<String>,
    lifetime: Duration,
) -> Result<Access> {
    let (ca, lab) = (&keys.control_plane.kubernetes_ca, folder.lab().map(|lab| lab.api.clone()));
    let mut user = ca.issue(subject, OffsetDateTime::now_utc(), lifetime)?;
    if !further_groups.is_empty() {
        user.certificate = groups::with_groups(&user.certificate, &further_groups, ca)?;
    }
    // A lab that is made from a real cluster's file has that cluster's name, so its context needs another.
    let mark = if lab.is_some() && cluster.name.as_str() != crate::folder::LAB_CLUSTER_NAME { "-lab" } else { "" };
    let identity = |subject: &Subject| {
        Vec::from_iter([Some(subject.common_name.as_str()), subject.organization.as_deref()].into_iter().flatten())
            .join("+")
    };
    let server = lab.or_else(|| addresses::endpoints(cluster).into_iter().next());
    Ok(Access {
        identity: Some([vec![identity(subject)], further_groups].concat().join("+"))
            .filter(|name| *name != identity(&administrator())),
        all_cas: keys.all_kubernetes_cas(),
        ..Access::new(format!("{}{mark}", cluster.name), server, &keys.trusted_kubernetes_cas().pem(), &user)
    })
}

/// Returns when the certificate of a kubeconfig's first user expires.
pub fn expiry(kubeconfig: &str) -> Option<Expiry> {
    let config = yaml::documents(kubeconfig).ok()?.pop()?;
    let pem = BASE64_STANDARD.decode(config["users"][0]["user"]["client-certificate-data"].as_str()?).ok()?;
    Expiry::of("kubeconfig", str::from_utf8(&pem).ok()?)
}
