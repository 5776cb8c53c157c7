//! `kimg-firstboot snapshotter`.

use std::{io, os::fd::AsFd};

use anyhow::{Context, Result};

use crate::{containerd::snapshotter, state::images::ImageState};

pub fn run() -> Result<()> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    snapshotter::serve(socket.into(), &ImageState::running()?)
        .context("cannot serve on standard input, where systemd passes the socket")
}
