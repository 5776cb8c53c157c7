//! containerd, runc, the CNI plugins and crictl, as their projects release them.

use std::{io::Read, path::Path};

use anyhow::{Context, Result};
use kimg_base::report;

use super::{layer::Layer, startable::CNI_PLUGINS};
use crate::{
    lock::{Part, Repository},
    rootfs::{Spool, Tree},
    sources::{Sources, kubernetes::each_program},
};

/// The configuration files that Debian's packages would install.
const FILES: [(&str, &str); 2] = [
    ("/etc/crictl.yaml", kimg_model::asset!("os/crictl.yaml")),
    ("/usr/lib/systemd/system/containerd.service", kimg_model::asset!("os/containerd.service")),
];

/// The folder with hard links to the CNI plugins, which `images/os/finish` makes for Debian's.
pub(super) const LINKED_PLUGINS: &str = "/opt/cni/bin";

/// Returns the folder in which Debian installs the program, or `None` if nodes do not need it.
fn folder_for(program: &str, repository: &Repository) -> Option<&'static str> {
    match program {
        _ if *repository == Repository::CniPlugins => Some(CNI_PLUGINS),
        "containerd" | "containerd-shim-runc-v2" | "crictl" | "ctr" => Some("/usr/bin"),
        "runc" => Some("/usr/sbin"),
        _ => None,
    }
}

/// Returns the layer, or `None` if the image uses Debian's runtime.
pub fn layer(sources: &Sources, part: &Part) -> Result<Option<Layer>> {
    let make = || {
        sources.fetch(part)?;
        let (mut tree, mut spool) = (Tree::empty(), Spool::new_in(sources.store.scratch())?);
        report::step("unpacking the container runtime", || {
            part.downloads.iter().try_for_each(|download| {
                let take = |name: &str, content: &mut dyn Read| match folder_for(name, &download.repository) {
                    Some(folder) => {
                        let program = spool.file(content, 0o755)?;
                        if folder == CNI_PLUGINS {
                            tree.insert(Path::new(LINKED_PLUGINS).join(name), program.clone())?;
                        }
                        tree.insert(Path::new(folder).join(name), program)
                    }
                    None => Ok(()),
                };
                each_program(download, sources.store, take).with_context(|| format!("cannot unpack {}", download.path))
            })
        })?;
        for (path, text) in FILES {
            tree.insert(path.into(), spool.file(text.as_bytes(), 0o644)?)?;
        }
        Ok(sources.store.write(|out| tree.write_tar(out))?.digest)
    };
    (!part.is_empty())
        .then(|| Layer::cached("runtime", &(part.digests(), FILES, LINKED_PLUGINS), sources.store, make))
        .transpose()
}
