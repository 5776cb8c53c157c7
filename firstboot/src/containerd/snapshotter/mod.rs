//! kimg's snapshotter. It gives containerd an overlayfs mount for each container, with baked layers left where they are.
//!
//! It runs as a service of its own, so that containers restart while the agent is down. `docs/architecture.md` says why
//! containerd's own snapshotters would not do.

mod layer;
mod mounts;
mod records;
pub mod served;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;

use std::{
    os::unix::net::UnixListener,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use kimg_model::formats::image::LAYERS_DIR;
use prost::Message;

use self::{
    snapshot::Kind,
    store::{Sources, Store},
};
use super::{
    grpc::{Containerd, Status},
    grpc_server,
    snapshot_api::{Info, Infos, Mounts, Request, SERVICE, UpdateRequest},
};
use crate::state::{
    images::ImageState,
    paths::{CONTAINERD_DATA, LAYER_MOUNTS},
};

/// Where `kimg-snapshotter.socket` listens.
const SOCKET: &str = "/run/kimg-snapshotter.sock";

/// Returns the folder for pulled layers and for what containers write, which is among containerd's own data.
pub fn store() -> PathBuf {
    Path::new(CONTAINERD_DATA).join("io.containerd.snapshotter.v1.kimg")
}

/// Answers containerd's calls for ever.
pub fn serve(listener: UnixListener, os: &ImageState) -> Result<()> {
    let sources = Sources { root_layers: LAYERS_DIR.into(), mounts: LAYER_MOUNTS.into(), served: os.served_layers() };
    serve_store(listener, Store::new(&store(), sources))
}

/// Has the running snapshotter delete the layers that nothing needs. containerd asks only after it has removed a snapshot.
pub fn ask_to_clean_up() -> Result<()> {
    Containerd::connect_to(Path::new(SOCKET))?.call(&format!("{SERVICE}/Cleanup"), &Request::default())
}

fn serve_store(listener: UnixListener, store: Store) -> Result<()> {
    grpc_server::serve(listener, Box::new(move |path, request| answer(&store, path, request)))
}

fn answer(store: &Store, path: &str, request: &[u8]) -> Result<Vec<u8>> {
    let method = path.strip_prefix(&format!("/{SERVICE}/")).context(Status::Unimplemented)?;
    let info = |name, kind: Kind| Info { name, kind: kind as i32, ..Info::default() };
    let stat = |name: String| store.kind(&name).map(|kind| Infos { infos: vec![info(name, kind)] }.encode_to_vec());
    // containerd keeps the labels itself. It must be able to change those of a snapshot whose layers have vanished.
    if method == "Update" {
        let name = UpdateRequest::decode(request)?.info.unwrap_or_default().name;
        let kind = store.kind(&name).unwrap_or(Kind::Committed);
        return Ok(Infos { infos: vec![info(name, kind)] }.encode_to_vec());
    }
    let Request { key, other, labels, .. } = Request::decode(request)?;
    let create = |kind| store.create(&key, kind, Some(&*other).filter(|parent| !parent.is_empty()), &labels);
    Ok(match method {
        "Prepare" => Mounts { mounts: Vec::from_iter(create(Kind::Active)?) }.encode_to_vec(),
        "View" => Mounts { mounts: Vec::from_iter(create(Kind::View)?) }.encode_to_vec(),
        "Mounts" => Mounts { mounts: vec![store.mount(&key)?] }.encode_to_vec(),
        "Commit" => store.commit(&key, &other).map(|()| Vec::new())?,
        "Remove" => store.remove(&key).map(|()| Vec::new())?,
        "Stat" => stat(key)?,
        "List" => Infos { infos: store.list()?.into_iter().map(|it| info(it.name, it.kind)).collect() }.encode_to_vec(),
        "Usage" => store.usage(&key)?.encode_to_vec(),
        "Cleanup" => store.clean_up().map(|()| Vec::new())?,
        _ => return Err(Status::Unimplemented.into()),
    })
}
