//! Finds the updates that the command line names.

use std::{
    env,
    ffi::OsString,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use kimg_base::{oci::Reference, output::format::Format, store::Store, update::Update};
use kimg_cluster::Folder;

pub fn open_all(folder: &Folder, arguments: &[PathBuf]) -> Result<Vec<Update>> {
    // A lab has no route to a registry, so the command that enters it must name the downloaded files.
    if arguments.iter().any(|argument| !argument.exists()) && folder.lab().is_some() {
        let download =
            |argument: &PathBuf| if argument.exists() { Ok(argument.clone()) } else { open(argument)?.whole() };
        let files = arguments.iter().map(download).collect::<Result<Vec<_>>>()?;
        let as_file = |word: OsString| {
            let place = arguments.iter().position(|argument| !argument.exists() && *argument == word);
            place.map_or(word, |place| files[place].clone().into())
        };
        return Err(Command::new(env::current_exe()?).args(env::args_os().skip(1).map(as_file)).exec().into());
    }
    arguments.iter().map(|argument| open(argument)).collect()
}

pub fn open(argument: &Path) -> Result<Update> {
    if argument.is_dir() {
        return Update::open(&Format::Update.find_in(argument)?);
    }
    if let Some(source) = as_reference(argument).filter(|_| !argument.exists()) {
        return Update::in_registry(&source, &Store::open_default()?).with_context(|| format!("cannot use {source}"));
    }
    ensure!(argument.exists(), "there is no file {}, nor is that REGISTRY/NAME:TAG", argument.display());
    Update::open(argument)
}

/// Reads the argument as an image reference. It must name a registry and a tag or digest, so that a mistyped path is
/// never sent anywhere.
fn as_reference(argument: &Path) -> Option<Reference> {
    let text = argument.to_str()?;
    let (host, name) = text.split_once('/')?;
    ((host.contains(['.', ':']) || host == "localhost") && name.contains(':')).then(|| text.parse().ok())?
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_mistyped_path_is_no_reference() {
        for path in ["out/edge.update", "edge.update", "./out/edge:2", "v1.2/edge.update", "/srv/a:1", "nginx:1"] {
            assert_eq!(as_reference(Path::new(path)), None, "{path}");
        }
        for name in ["reg.test/edge:2", "localhost:5000/os/edge:2"] {
            assert_eq!(as_reference(Path::new(name)).unwrap().to_string(), name);
        }
    }
}
