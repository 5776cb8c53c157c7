//! A file or a partition, as a transfer reads and writes it.

use std::{io, path::PathBuf};

use fs_err::{File, os::unix::fs::FileExt};
use kimg_model::{
    decisions::transfer::{Medium, Stored, Target},
    formats::volume::Volume,
};

/// It is opened for each use, because the ESP is unmounted between the steps of a transfer.
pub struct OnDisk(pub PathBuf);

impl OnDisk {
    fn for_writing(&self) -> io::Result<File> {
        File::options().write(true).open(&self.0)
    }
}

impl Medium for OnDisk {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        File::open(&self.0)?.read_exact_at(buffer, offset)
    }
}

impl Target for OnDisk {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.for_writing()?.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.for_writing()?.sync_all()
    }
}

pub fn stored(volume: Volume, path: PathBuf, offset: u64) -> Stored<OnDisk> {
    Stored { medium: OnDisk(path), offset, size: volume.size, hashes_offset: Some(offset + volume.hashes_offset()) }
}
