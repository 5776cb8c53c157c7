//! What every converter starts from.

use std::path::Path;

use anyhow::Result;
use kimg_base::program::{self, QEMU_IMG};
use kimg_model::formats::image::Image;

use crate::disk::{Layout, Mtools};

#[derive(Clone, Copy)]
pub struct RawDisk<'a> {
    pub image: &'a Image,
    pub raw: &'a Path,
    pub layout: Layout,
    /// The used part of slot A, in bytes.
    pub root_size: u64,
    pub mtools: Mtools<'a>,
}

impl RawDisk<'_> {
    /// Has qemu-img copy the disk into a new one of the virtual size. Not every format can be enlarged afterwards.
    pub fn convert(self, format: &str, options: &str, path: &Path) -> Result<()> {
        let size = self.layout.virtual_size.to_string();
        program::run(QEMU_IMG.command()?.args(["create", "-f", format, "-o", options]).arg(path).arg(size))?;
        let convert = ["convert", "-n", "--target-is-zero", "-f", "raw", "-O", format];
        program::run(QEMU_IMG.command()?.args(convert).args([self.raw, path])).map(drop)
    }
}
