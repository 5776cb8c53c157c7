//! The question before a command that erases or replaces data.

use std::io;

use anyhow::{Result, ensure};
use kimg_base::{note, terminal::printable_lines};
use kimg_model::values::name::Name;

/// Shows `description`, and fails unless the user types the cluster's name or has given `--yes`.
pub fn ask(cluster: &Name, description: &str, yes: bool) -> Result<()> {
    if yes {
        note!("{description}");
        return Ok(());
    }
    eprint!("{}\nType the cluster's name to go on: ", printable_lines(description));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(answer.parse().as_ref() == Ok(cluster), "nothing was changed. In a script, give --yes");
    Ok(())
}
