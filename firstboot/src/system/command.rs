use std::{
    io::{Seek, Write},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};

/// Runs a program and returns its output. A failure carries its error output, never its arguments or input.
pub fn run(command: &mut Command) -> Result<String> {
    output(command.stdin(Stdio::null()))
}

pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Result<String> {
    // A file, unlike a pipe, cannot deadlock against the program's output. /run is memory, and input may be secret.
    let mut file = tempfile::tempfile_in("/run")?;
    file.write_all(input.as_ref())?;
    file.rewind()?;
    output(command.stdin(file))
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start {program}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr).trim().replace('\n', " | ");
        bail!("{program} failed ({}): {complaint}", output.status);
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
