//! Directs a folder's commands to its lab or to real machines, and tells the user which. A folder never has both.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use kimg_base::note;
use kimg_cluster::Folder;

use crate::{
    namespace,
    state::lab::{Lab, rehearsal_of},
};

/// Returns the folder with its lab's API address and image attached, if it has a lab.
pub fn with_lab_access(folder: Folder) -> Result<Folder> {
    let access = Lab::stored(&folder)?.as_ref().map(Lab::access);
    Ok(folder.with_lab(access))
}

/// Reports which cluster this command acts on.
pub fn report_target(folder: &Folder) -> Result<()> {
    describe(folder)?.inspect(|line| note!("{line}"));
    Ok(())
}

/// Reports which cluster this command acts on. If that is a lab, restarts the command inside the lab's namespaces.
pub fn enter_lab_if_any(folder: &Folder) -> Result<()> {
    let lab = Lab::stored(folder)?;
    if !lab.as_ref().is_some_and(namespace::is_inside) {
        report_target(folder)?;
    }
    lab.map_or(Ok(()), |lab| namespace::enter(&lab))
}

/// Like [`report_target`], but only on a terminal or if the folder could mean two clusters.
///
/// This suits a command that scripts call often.
pub fn report_target_if_ambiguous(folder: &Folder) -> Result<()> {
    let line = describe(folder)?;
    let is_ambiguous = match Lab::stored(folder)? {
        Some(lab) => !lab.has_own_keys()?,
        None => Lab::stored(&rehearsal_of(folder))?.is_some(),
    };
    line.filter(|_| is_ambiguous || io::stderr().is_terminal()).iter().for_each(|line| note!("{line}"));
    Ok(())
}

/// Returns a line that names the folder's cluster and says where it runs, if the folder has a cluster.
fn describe(folder: &Folder) -> Result<Option<String>> {
    if let Some(credential) = folder.credential()? {
        return Ok(Some(format!("cluster {}: as {}", credential.cluster.name, credential.grant()?.holder.name())));
    }
    let Some((_, state)) = folder.stored_keys()?.zip(folder.stored_state()?) else { return Ok(None) };
    let (name, place, rehearsal) = (state.cluster.name, folder.path().display(), rehearsal_of(folder));
    Ok(Some(match Lab::stored(folder)? {
        Some(lab) if lab.has_own_keys()? => format!("cluster {name}: the local lab in {place}"),
        Some(lab) => {
            lab.check_is_unambiguous()?;
            format!("cluster {name}: the local lab in {place}; to reach real machines, run `kimg down` first")
        }
        None if Lab::stored(&rehearsal)?.is_some() => {
            format!("cluster {name}: the real machines; for the rehearsal, use --dir {}", rehearsal.path().display())
        }
        None => format!("cluster {name}: the real machines"),
    }))
}

/// Fails if the folder has a lab. Seeds for real machines must not come from there, because the folder's commands
/// act on the lab, and `kimg down` deletes its keys.
pub fn check_is_for_real_machines(folder: &Folder) -> Result<()> {
    if Lab::stored(folder)?.is_some() {
        bail!(
            "{} belongs to a local lab. For real machines, choose a new folder with --dir, or run `kimg down` first; \
             to give the lab new seeds, run `kimg up IMAGE_DIR --cluster FILE`",
            folder.path().display()
        );
    }
    Ok(())
}
