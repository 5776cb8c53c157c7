//! The installer as a folder for any static web server, started by iPXE.

use std::path::Path;

use anyhow::Result;
use kimg_model::formats::payload;

use crate::{disk::Installer, recipe::KernelArgs};

const SCRIPT: &str = kimg_model::asset!("installer/boot.ipxe");

/// Writes the netboot folder, and moves the payload `image` into it.
pub fn write(installer: &Installer, image: &Path, folder: &Path) -> Result<()> {
    installer.write_kernel(folder)?;
    fs_err::write(folder.join("boot.ipxe"), script(installer.command_line())?)?;
    Ok(fs_err::rename(image, folder.join(payload::FILE))?)
}

pub fn script(arguments: &[String]) -> Result<String> {
    arguments.iter().try_for_each(|argument| KernelArgs::check_for_ipxe(argument))?;
    Ok(SCRIPT.replace("@ARGUMENTS@", &arguments.join(" ")))
}

#[cfg(test)]
mod tests {

    use super::script;

    #[test]
    fn kernel_arguments_stay_text() {
        assert!(script(&["odd=$a;b#c".into(), "quiet".into()]).unwrap().contains(" odd=$a;b#c quiet\n"));
        for word in ["a=${mac}", "#a", "||", ";"] {
            assert!(script(&[word.into()]).is_err(), "{word}");
        }
    }
}
