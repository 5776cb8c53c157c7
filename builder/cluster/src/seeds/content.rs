//! The content of the seeds: reads the files that a cluster file names, and joins them with each node's settings.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_base::{documents::read_text, parallel, warning};
use kimg_model::{
    api::settings::Revision,
    cloud_init::seed::{Entries, Seed, SeedFiles},
    decisions::cluster::{NodeOrPool, merge_cloud_config},
    formats::{
        cluster_file::{ClusterFile, Settings},
        pki::ClusterKeys,
        snapshot::{Offsite, S3Login},
    },
    values::{digest::Digest, file_name::FileName, problem::Problem, roles::Role, secret::Secret, yaml},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Map, Value, json};

use super::{iso, manifests, written};
use crate::folder::{Folder, state::State};

const HEADER: &str = "#cloud-config";
const LARGEST_INCLUDED_FILE: u64 = 1 << 20;
/// EC2 takes no more user-data than this.
const PORTABLE_SIZE: usize = 16 << 10;

type Config = Map<String, Value>;

/// Decides whether a setting that a node would not follow is an error. It gets the place and the problem.
type OnFault = fn(&str, Problem) -> Result<()>;

/// The files that a cluster file names.
pub struct Included {
    /// The user-data and CA files, each converted to a cloud-config.
    configs: BTreeMap<PathBuf, Config>,
    /// The digest of each distinct combination of a user-data file with other files or SSH keys.
    joined: BTreeSet<Digest>,
    control_plane: BTreeMap<FileName, Secret>,
    manifests: Option<Secret>,
    s3_login: Option<S3Login>,
}

impl Included {
    /// Reads the files of a cluster file that the user has just given, and refuses what a node would not follow.
    pub fn read_followed(cluster: &ClusterFile) -> Result<Self> {
        let included = Self::read_with(cluster, |_, fault| Err(fault.into()))?;
        cluster.flag_file_fault(&included.control_plane).map_or(Ok(included), |fault| Err(anyhow::Error::msg(fault)))
    }

    /// Reads the files of the stored cluster file, and only warns of what a node would not follow. A mistake that the
    /// cluster already runs with must not block a revocation or a new CA.
    pub fn read(cluster: &ClusterFile) -> Result<Self> {
        Self::read_with(cluster, |place, fault| {
            warning!("{place}: {fault} A blank machine refuses these seeds.");
            Ok(())
        })
    }

    fn read_with(cluster: &ClusterFile, on_fault: OnFault) -> Result<Self> {
        let mut files = BTreeMap::new();
        let mut add = |path: PathBuf, read: &dyn Fn(&Path) -> Result<Config>| -> Result<()> {
            if let Entry::Vacant(entry) = files.entry(path) {
                let config = read(entry.key()).with_context(|| format!("cannot use {}", entry.key().display()))?;
                entry.insert(config);
            }
            Ok(())
        };
        for NodeOrPool { settings, .. } in cluster.nodes_and_pools() {
            settings.ca_certs.into_iter().try_for_each(|path| add(path, &read_certificates))?;
            settings.user_data.into_iter().try_for_each(|path| add(path, &|path| read_user_data(path, on_fault)))?;
        }
        let for_control_plane = |path: &PathBuf| {
            let text =
                read_text(path, LARGEST_INCLUDED_FILE).with_context(|| format!("cannot use {}", path.display()))?;
            Ok((FileName::of(path).map_err(anyhow::Error::msg)?, Secret::new(text.replace("\r\n", "\n"))))
        };
        let control_plane = cluster.control_plane_files.iter().map(for_control_plane).collect::<Result<_>>()?;
        let s3_login = cluster.snapshots.s3.as_ref().map(|s3| read_s3_login(&s3.credentials)).transpose()?;
        let mut included = Self {
            configs: files,
            joined: BTreeSet::new(),
            control_plane,
            manifests: manifests::read(cluster)?,
            s3_login,
        };
        included.joined = included.check_joined(cluster, on_fault)?;
        Ok(included)
    }

    /// Checks the joined user-data, because files that are each within a limit may exceed it together.
    fn check_joined(&self, cluster: &ClusterFile, on_fault: OnFault) -> Result<BTreeSet<Digest>> {
        let (mut seen, mut digests) = (BTreeSet::new(), BTreeSet::new());
        for owner in cluster.nodes_and_pools() {
            let Settings { user_data, ca_certs, ssh_keys, .. } = &owner.settings;
            let is_joined = !user_data.is_empty() && user_data.len() + ca_certs.len() + ssh_keys.len() > 1;
            if is_joined && seen.insert((user_data.clone(), ca_certs.clone(), ssh_keys.clone())) {
                let paths = Vec::from_iter(user_data.iter().chain(ca_certs).map(|path| path.display().to_string()));
                let place = format!("the user-data of {}, joined from {}", owner.name, paths.join(" and "));
                let text = format!("{HEADER}\n{}", json!(cloud_config(&owner, self)));
                let followed = Seed::parse(&user_data_only(&text)).map_err(anyhow::Error::from);
                (followed.and_then(|seed| seed.check_followed().or_else(|fault| on_fault(&place, fault))))
                    .with_context(|| format!("a node would refuse {place}"))?;
                digests.insert(Digest::of(text));
            }
        }
        Ok(digests)
    }

    pub fn digest(&self) -> Result<Digest> {
        match (
            self.control_plane.is_empty(),
            self.joined.is_empty() && self.manifests.is_none() && self.s3_login.is_none(),
        ) {
            // Existing folders have stored a digest of one of these two forms, and another form would count as a change.
            (true, true) => kimg_base::hashing::key(&self.configs),
            (false, true) => kimg_base::hashing::key(&(&self.configs, &self.control_plane)),
            (_, false) => kimg_base::hashing::key(&(
                &self.configs,
                &self.control_plane,
                &self.joined,
                &self.manifests,
                &self.s3_login,
            )),
        }
    }
}

fn read_certificates(path: &Path) -> Result<Config> {
    let text = read_text(path, LARGEST_INCLUDED_FILE)?.replace("\r\n", "\n");
    ensure!(!text.contains("PRIVATE KEY"), "it contains a private key; `ca-certs` takes only certificates");
    ensure!(
        CertificateDer::from_pem_slice(text.as_bytes()).is_ok(),
        "it contains no `-----BEGIN CERTIFICATE-----`; save it as PEM"
    );
    Ok(entry("ca_certs", json!({ "trusted": [text] })))
}

fn read_s3_login(path: &Path) -> Result<S3Login> {
    let login = read_text(path, LARGEST_INCLUDED_FILE).and_then(|text| text.parse().map_err(anyhow::Error::msg));
    login.with_context(|| format!("cannot use {} as `snapshots.s3.credentials`", path.display()))
}

fn entry(key: &str, value: Value) -> Config {
    Config::from_iter([(key.to_owned(), value)])
}

fn user_data_only(text: &str) -> SeedFiles {
    SeedFiles { user_data: text.into(), ..SeedFiles::default() }
}

fn read_user_data(path: &Path, on_fault: OnFault) -> Result<Config> {
    let text = read_text(path, LARGEST_INCLUDED_FILE)?;
    let first_line = text.trim_start().trim_start_matches("---").split_whitespace().next().unwrap_or_default();
    ensure!(
        first_line.eq_ignore_ascii_case(HEADER),
        "`user-data` must start with {HEADER}, as it is merged into the seed; put scripts under `runcmd`"
    );
    // The file is parsed before it is merged, so that errors and warnings have the user's own line numbers.
    let files = user_data_only(&text);
    let seed = Seed::parse(&files)?;
    seed.check_followed().or_else(|fault| on_fault(&path.display().to_string(), fault))?;
    for warning in seed.warnings.iter().chain(&seed.config.disks.missing_tools()) {
        warning!("{}: {warning}", path.display());
    }
    let config = files.portable_config()?;
    ensure!(!config.contains_key("kimg"), "it has a `kimg:` key, which only `kimg cluster init` may write");
    Ok(config)
}

fn cloud_config(owner: &NodeOrPool, included: &Included) -> Config {
    let settings = &owner.settings;
    let mut config = Config::new();
    for part in settings.ca_certs.iter().chain(&settings.user_data).filter_map(|path| included.configs.get(path)) {
        merge_cloud_config(&mut config, part.clone());
    }
    if !settings.ssh_keys.is_empty() {
        let keys = settings.ssh_keys.iter().map(|key| key.trim()).collect();
        merge_cloud_config(&mut config, entry("ssh_authorized_keys", keys));
    }
    if let Some(disk) = &settings.install_disk {
        merge_cloud_config(&mut config, entry("install-disk", json!(disk)));
    }
    config
}

/// Returns the settings of a node or pool. It fails if the node could not read them.
pub fn revision(owner: &NodeOrPool, state: &State, keys: &ClusterKeys, included: &Included) -> Result<Revision> {
    let revision = unchecked_revision(owner, state, keys, included)?;
    let (user_data, meta_data, network) = seed_texts(owner, state, &revision)?;
    let network_config = network.unwrap_or_default().into();
    Seed::parse(&SeedFiles { meta_data: meta_data.into(), network_config, ..user_data_only(&user_data) })
        .with_context(|| format!("{} would refuse the seed that the cluster file gives it", owner.name))?;
    Ok(revision)
}

/// Reads every seed as its node would, before any is written.
pub fn check_all(state: &State, keys: &ClusterKeys, included: &Included) -> Result<()> {
    let nodes_and_pools: Vec<_> = state.cluster.nodes_and_pools().collect();
    parallel::map(&nodes_and_pools, |owner| revision(owner, state, keys, included).map(drop)).map(drop)
}

/// Returns the user-data, the meta-data and any network configuration.
fn seed_texts(owner: &NodeOrPool, state: &State, revision: &Revision) -> Result<(String, String, Option<String>)> {
    let network = owner.node.and_then(|node| node.network_config()).map(|network| yaml::to_string(&network));
    Ok((revision.user_data()?, yaml::to_string(&owner.meta_data(&state.cluster.name))?, network.transpose()?))
}

fn unchecked_revision(owner: &NodeOrPool, state: &State, keys: &ClusterKeys, included: &Included) -> Result<Revision> {
    let mut kimg = state.issuance.node_config(&state.cluster, owner, keys).context("no credential was issued")?;
    if owner.roles().has(Role::ControlPlane) {
        (kimg.files, kimg.manifests) = (included.control_plane.clone(), included.manifests.clone());
    }
    if let Some((s3, login)) = state.cluster.snapshots.s3.as_ref().zip(included.s3_login.clone())
        && owner.roles().has(Role::Etcd)
    {
        let recipient = keys.snapshot_keys.last().context("keys.json has no key for `snapshots.s3`")?.recipient.clone();
        kimg.offsite = Some(Offsite::new(s3, login, &state.cluster.name, kimg.cluster_id(), recipient));
    }
    let changed_entries = state.issuance.changed_entries.get(owner.name).cloned().unwrap_or_default();
    Ok(Revision { changed_entries, ..Revision::new(cloud_config(owner, included), kimg) })
}

/// Records which entries of user-data change with the next seeds. A node uses that to tell an entry that the cluster
/// file has dropped from one that was added by hand. Unless `drops_edits`, this refuses to overwrite an edited seed.
pub fn note_changed_entries(folder: &Folder, state: &mut State, included: &Included, drops_edits: bool) -> Result<()> {
    let nodes_and_pools: Vec<_> = state.cluster.nodes_and_pools().collect();
    let changes = parallel::map(&nodes_and_pools, |owner| {
        let (seed, next) = (folder.seed(owner.name), Entries::of_config(&cloud_config(owner, included)));
        let user_data = fs::read(seed.join("user-data")).unwrap_or_default();
        let is_edited = || !iso::drive_contains(&seed, &user_data);
        let present = SeedFiles { user_data: user_data.clone(), ..SeedFiles::default() }.user_data_entries();
        let Some(present) = present.ok().filter(|_| !user_data.is_empty()) else { return Ok(BTreeSet::new()) };
        let lost = present.keys_of(|id| !next.contains(id));
        ensure!(
            lost.is_empty() || drops_edits || !is_edited(),
            "{} was edited, and writing it again would lose entries of {lost}; move them to a file that `user-data` in \
             the cluster file names, or delete that seed's folder",
            seed.join("user-data").display()
        );
        Ok(present.differences(&next))
    })?;
    for (owner, changed) in nodes_and_pools.iter().zip(changes).filter(|(_, changed)| !changed.is_empty()) {
        state.issuance.changed_entries.entry(owner.name.clone()).or_default().extend(changed);
    }
    Ok(())
}

pub fn write_all(folder: &Folder, state: &State, keys: &ClusterKeys, included: &Included) -> Result<()> {
    let nodes_and_pools: Vec<_> = state.cluster.nodes_and_pools().collect();
    let sizes = parallel::map(&nodes_and_pools, |owner| {
        let revision = unchecked_revision(owner, state, keys, included)?;
        let (user_data, meta_data, network) = seed_texts(owner, state, &revision)?;
        let size = user_data.len();
        let mut files = vec![("user-data", user_data), ("meta-data", meta_data)];
        files.extend(network.map(|text| ("network-config", text)));
        iso::write_seed(&folder.seed(owner.name), &files)?;
        Ok((size, owner.name))
    })?;
    if let Some((size, name)) = sizes.into_iter().max().filter(|(size, _)| *size > PORTABLE_SIZE) {
        warning!("the user-data of {name} has {size} bytes, and EC2 takes {PORTABLE_SIZE}; gzip it there");
    }
    // The seed of a node that is no longer declared would only mislead.
    let kept = nodes_and_pools.iter().map(|owner| folder.seed(owner.name)).collect();
    written::remove_other_seeds(&folder.seeds(), &kept)
}
