//! Makes a copy of an output folder that boots under Secure Boot.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fs_err as fs;
use kimg_base::{
    documents::full_path,
    output::{catalog, checksums, description::Description, format::Format, update::UpdateFile},
    report::step,
    sparse,
};
use kimg_model::formats::payload::FILE as PAYLOAD;

use crate::{
    disk::{
        Installer, Layout, Mtools, payload,
        secure_boot::{Key, Signer},
    },
    outputs::{
        self, CERTIFICATE, Staging,
        converters::{self, RawDisk},
        iso, update,
    },
};

/// The formats that are copied, except for netboot's payload. All others are signed, or made again from the signed disk.
const COPIED: [Format; 2] = [Format::Oci, Format::Netboot];

pub struct Options {
    /// The unsigned output folder.
    pub dir: PathBuf,
    pub key: PathBuf,
    pub cert: PathBuf,
    /// The signed output folder. The default is `DIR-signed`.
    pub out: Option<PathBuf>,
}

/// Returns the signed output folder.
pub fn run(options: &Options) -> Result<PathBuf> {
    let (dir, key) = (full_path(&options.dir)?, Key::load(&options.key, &options.cert)?);
    let Description { image, disk } = Description::load(&dir)?;
    let out = options.out.clone().unwrap_or_else(|| format!("{}-signed", dir.display()).into());
    ensure!(
        fs::canonicalize(&out).ok() != Some(fs::canonicalize(&dir)?),
        "--out must be a different folder from {}",
        dir.display()
    );
    let unsigned = |format: Format| dir.join(format.file_name(&image.name));
    let listed = checksums::listed(&dir)?;
    let has = |format| unsigned(format).exists() && listed.iter().any(|file| file.starts_with(unsigned(format)));
    ensure!(has(Format::Raw), "{} contains no raw disk; build with `raw` among the formats", dir.display());
    let formats = Vec::from_iter(Format::ALL.into_iter().filter(|format| has(*format)));
    converters::check(&formats)?;

    let is_own_folder = options.out.is_none() || !out.exists();
    let staging = Staging::new(&out)?;
    let (scratch, staged) = (staging.scratch(), staging.outputs());
    let signed = |format: Format| staged.join(format.file_name(&image.name));
    let signer = Signer::new(&key, scratch.clone(), image.architecture)?;
    let (raw, layout) = (signed(Format::Raw), Layout::new(disk.root_size, Some(disk.slot_size), disk.virtual_size)?);
    step("signing the disk", || {
        sparse::duplicate(&unsigned(Format::Raw), &raw)?;
        // Never sign a disk that is damaged, or that someone has booted.
        checksums::check_copy(&raw, &unsigned(Format::Raw), &dir)?;
        signer.sign_disk(&raw)
    })?;

    let mut not_copied = vec![unsigned(Format::Netboot).join(PAYLOAD), dir.join(checksums::FILE)];
    not_copied.extend(formats.iter().copied().filter(|format| !COPIED.contains(format)).map(unsigned));
    for file in listed.iter().filter(|file| !not_copied.iter().any(|other| file.starts_with(other))) {
        let copy = staged.join(full_path(file)?.strip_prefix(&dir)?);
        fs::create_dir_all(copy.parent().unwrap_or(&staged))?;
        fs::copy(file, &copy)?;
        checksums::check_copy(&copy, file, &dir)?;
    }

    let finished =
        RawDisk { image: &image, raw: &raw, layout, root_size: disk.root_size, mtools: Mtools::OfThisMachine };
    converters::write(&formats, finished, &scratch, &staged)?;
    if has(Format::Update) {
        step("signing the update", || {
            update::write_signed(
                &UpdateFile::open(&unsigned(Format::Update))?,
                &signer,
                &scratch,
                &signed(Format::Update),
            )
        })?;
    }
    let streamed = scratch.join("payload");
    if has(Format::Iso) || has(Format::Netboot) {
        step("packing the disk for the installer", || {
            payload::write(&raw, image.id, layout, disk.root_size, &streamed)
        })?;
    }
    if has(Format::Iso) {
        checksums::check_copy(&unsigned(Format::Iso), &unsigned(Format::Iso), &dir)?;
        let boot_files = |folder: &Path| {
            iso::extract_boot_files(&unsigned(Format::Iso), folder)?;
            signer.sign_installer(&folder.join(Installer::ESP))
        };
        iso::write(boot_files, &streamed, &scratch, &signed(Format::Iso))?;
    }
    if has(Format::Netboot) {
        fs::rename(streamed, signed(Format::Netboot).join(PAYLOAD))?;
    }
    fs::write(staged.join(CERTIFICATE), &key.certificate)?;
    step("taking checksums", || checksums::write(&staged))?;
    staging.publish(|| Ok(()))?;
    if is_own_folder {
        outputs::ignore_in_git(&out)?;
    }
    catalog::refresh(&out)?;
    Ok(out)
}
