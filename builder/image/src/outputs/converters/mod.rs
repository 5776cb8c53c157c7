//! The formats that are made from the finished raw disk, whether it is signed or not.

mod appliance;
mod azure;
mod gce;
mod kubevirt;
mod ovf;
pub mod qcow2;
mod raw_disk;
mod vagrant;
mod vmdk;

use std::path::Path;

use anyhow::Result;
use kimg_base::{
    output::format::Format,
    program::{Program, QEMU_IMG},
    report::step,
};

pub use self::raw_disk::RawDisk;

pub struct Converter {
    format: Format,
    needs: Option<Program>,
    /// Gets an empty folder for its parts, and the path of the output.
    write: fn(RawDisk, &Path, &Path) -> Result<()>,
}

const CONVERTERS: &[Converter] = &[
    Converter { format: Format::Qcow2, needs: Some(QEMU_IMG), write: |disk, _, path| qcow2::write(disk, path) },
    Converter { format: Format::VagrantLibvirt, needs: Some(QEMU_IMG), write: vagrant::libvirt },
    Converter { format: Format::VagrantVirtualbox, needs: Some(QEMU_IMG), write: vagrant::virtualbox },
    Converter { format: Format::Ova, needs: Some(QEMU_IMG), write: ovf::ova },
    Converter { format: Format::Gce, needs: None, write: |disk, _, path| gce::write(disk, path) },
    Converter { format: Format::Azure, needs: Some(QEMU_IMG), write: |disk, _, path| azure::write(disk, path) },
    Converter { format: Format::Kubevirt, needs: Some(QEMU_IMG), write: kubevirt::write },
];

impl Converter {
    pub fn of(format: &Format) -> Option<&'static Self> {
        CONVERTERS.iter().find(|converter| converter.format == *format)
    }
}

/// Fails if this machine lacks a program for one of `formats`.
pub fn check(formats: &[Format]) -> Result<()> {
    formats.iter().filter_map(|format| Converter::of(format)?.needs).try_for_each(|program| program.locate().map(drop))
}

/// Writes those of `formats` that have a converter into the folder `out`.
pub fn write(formats: &[Format], disk: RawDisk, scratch: &Path, out: &Path) -> Result<()> {
    CONVERTERS.iter().filter(|converter| formats.contains(&converter.format)).try_for_each(|converter| {
        let (name, parts) = (converter.format.file_name(&disk.image.name), tempfile::TempDir::new_in(scratch)?);
        step(&format!("writing {name}"), || (converter.write)(disk, parts.path(), &out.join(&name)))
    })
}
