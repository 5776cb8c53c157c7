//! The images that kimg puts together itself, as `images/containers/images.toml` describes them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use kimg_base::{
    oci::{self, Stored},
    report,
    store::Store,
};
use kimg_model::{formats::image::Blob, values::architecture::Architecture};
use serde::Deserialize;
use serde_json::json;

use crate::{
    layers::debs,
    lock::Lock,
    rootfs::{Entry, Kind, Spool, Tree, elf},
    sources::{Sources, kubernetes},
};

const DEFINITIONS: &str = kimg_model::asset!("containers/images.toml");
const SEARCH_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The files that every composed image gets.
const COMMON_FILES: [(&str, &str); 3] = [
    ("/etc/group", kimg_model::asset!("containers/group")),
    ("/etc/passwd", kimg_model::asset!("containers/passwd")),
    ("/etc/protocols", kimg_model::asset!("containers/protocols")),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Definition {
    programs: BTreeMap<PathBuf, PathBuf>,
    libraries: Vec<PathBuf>,
    links: BTreeMap<PathBuf, Vec<PathBuf>>,
    entrypoint: Vec<String>,
    cmd: Vec<String>,
    user: String,
}

/// Composes the named images, or takes them from the cache.
pub fn images(sources: &Sources, lock: &Lock, names: &[String]) -> Result<Vec<Stored>> {
    let definitions: BTreeMap<String, Definition> =
        toml::from_str(&DEFINITIONS.replace("@LIBRARIES@", sources.recipe.architecture().facts().libraries))?;
    let definition = |name: &String| {
        let unknown =
            || format!("the cluster needs the image {name}, which this kimg cannot compose; use a newer kimg");
        definitions.get(kubernetes::component(name)).with_context(unknown)
    };
    let chosen = names.iter().map(definition).collect::<Result<Vec<_>>>()?;
    let compose_all = || {
        let mut parts = debs::tree(sources, &lock.container_parts)?;
        let origins = chosen.iter().flat_map(|definition| definition.programs.values());
        let wanted: Vec<_> = origins.filter_map(|origin| origin.file_name()?.to_str()).collect();
        for (path, entry) in kubernetes::programs(sources, &lock.kubernetes, &wanted)?.list("/usr/bin") {
            parts.insert(path.to_owned(), entry.clone())?;
        }
        let compose = |(name, definition): (&String, &&Definition)| {
            let image = compose(name, definition, &parts, sources.recipe.architecture(), sources.store);
            image.with_context(|| format!("cannot compose the image {name}"))
        };
        report::step("composing container images", || names.iter().zip(&chosen).map(compose).collect())
    };
    let inputs = (names, lock.container_parts.digests(), lock.kubernetes.digests(), DEFINITIONS, COMMON_FILES);
    sources.store.cached(
        "composed",
        &inputs,
        |images: &Vec<Stored>| images.iter().flat_map(Stored::digests).collect(),
        compose_all,
    )
}

fn compose(
    name: &str,
    definition: &Definition,
    parts: &Tree,
    architecture: Architecture,
    store: &Store,
) -> Result<Stored> {
    let root = root(definition, parts, store)?;
    let layer = store.write(|out| root.write_tar(out))?;
    let layer = Blob { media_type: oci::LAYER.to_owned(), digest: layer.digest, size: layer.size };
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "config": { "Entrypoint": definition.entrypoint, "Cmd": definition.cmd, "User": definition.user, "Env": [SEARCH_PATH] },
        "rootfs": { "type": "layers", "diff_ids": [layer.digest] },
    });
    Ok(Stored { names: vec![name.to_owned()], ..Stored::assemble(&serde_json::to_vec(&config)?, vec![layer], store)? })
}

fn root(definition: &Definition, parts: &Tree, store: &Store) -> Result<Tree> {
    let in_folders = definition.libraries.iter().flat_map(|folder| parts.list(folder));
    let plugins: Vec<_> = in_folders.filter(|(_, entry)| !entry.is_directory()).map(|(path, _)| path).collect();
    let mut needed = elf::closure(parts, definition.programs.values().map(PathBuf::as_path).chain(plugins))?;
    needed.retain(|path| !definition.programs.values().any(|origin| origin == path));
    needed.extend(["/bin", "/sbin"].map(PathBuf::from));
    let mut root = parts.subset(needed)?;

    for (path, origin) in &definition.programs {
        root.insert(path.clone(), Entry::new(Kind::File(parts.content(origin)?), 0o755))?;
    }
    for (target, links) in &definition.links {
        for link in links {
            root.insert(target.with_file_name(link), Entry::new(Kind::Symlink(target.clone()), 0o777))?;
        }
    }
    let mut spool = Spool::new_in(store.scratch())?;
    for (path, text) in COMMON_FILES {
        root.insert(path.into(), spool.file(text.as_bytes(), 0o644)?)?;
    }
    root.insert("/tmp".into(), Entry::new(Kind::Directory, 0o1777))?;

    let started = definition.entrypoint.first().or(definition.cmd.first()).map(Path::new);
    elf::closure(&root, definition.programs.keys().map(PathBuf::as_path).chain(started))?;
    Ok(root)
}
