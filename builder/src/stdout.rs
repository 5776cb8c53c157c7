//! Prints results. Progress and warnings go to stderr, through `progress`.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
    ops::ControlFlow,
};

use anyhow::Result;
use serde::Serialize;

/// Prints `text` as it is. A closed pipe is no error, so that `| head` cannot end a command halfway.
pub fn print(text: impl Display) -> Result<()> {
    stream(text).map(drop)
}

/// Like [`print`], for a command that goes on for as long as someone reads.
pub fn stream(text: impl Display) -> Result<ControlFlow<()>> {
    match write!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        written => Ok(written.map(ControlFlow::Continue)?),
    }
}

pub fn line(text: impl Display) -> Result<()> {
    print(format_args!("{text}\n"))
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(format_args!("{:#}", serde_json::to_value(value)?))
}

/// Prints a command's result, for a program if `--json` was given and otherwise for a person.
pub fn report(report: &(impl Serialize + Display), as_json: bool) -> Result<()> {
    if as_json { json(report) } else { print(report) }
}
