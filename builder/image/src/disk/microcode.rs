//! The uncompressed archive at the start of the initrd, from which the kernel updates the processors' microcode.

use std::io::Write;

use anyhow::Result;
use kimg_model::values::architecture::Microcode;
use nix::libc::{S_IFDIR, S_IFREG};

use crate::rootfs::{Kind, Tree};

/// With the leading `./`, the first file's content starts at a multiple of 16 bytes, as Intel's processors need.
const FOLDERS: [&str; 3] = ["./kernel", "./kernel/x86", "./kernel/x86/microcode"];

/// Returns nothing if the image has no microcode.
pub fn archive(tree: &Tree, vendors: &[Microcode]) -> Result<Vec<u8>> {
    let mut files = Vec::new();
    for vendor in vendors {
        let updates = tree.list(vendor.folder).filter(|(path, entry)| {
            matches!(entry.kind, Kind::File(_)) && path.extension().is_none_or(|kind| kind != "asc")
        });
        let content = updates.map(|(path, _)| tree.read(path)).collect::<Result<Vec<_>>>()?.concat();
        files.extend((!content.is_empty()).then_some((vendor.early_path, S_IFREG | 0o644, content)));
    }
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let mut archive = Vec::new();
    let folders = FOLDERS.map(|path| (path, S_IFDIR | 0o755, Vec::new()));
    for (inode, (path, mode, content)) in (1..).zip(folders.into_iter().chain(files)) {
        let mut member =
            cpio::NewcBuilder::new(path).ino(inode).mode(mode).write(&mut archive, content.len().try_into()?);
        member.write_all(&content)?;
        member.finish()?;
    }
    Ok(cpio::newc::trailer(archive)?)
}

#[cfg(test)]
mod tests {
    use kimg_model::values::architecture::Architecture;

    use super::*;
    use crate::rootfs::Spool;

    #[test]
    fn a_vendors_files_are_joined_and_aligned() {
        let (folder, mut tree) = (tempfile::tempdir().unwrap(), Tree::empty());
        let vendors = Architecture::Amd64.facts().microcode;
        assert!(archive(&tree, vendors).unwrap().is_empty());
        let mut spool = Spool::new_in(folder.path()).unwrap();
        for (path, text) in [("intel-ucode/a", "one,"), ("intel-ucode/b.initramfs", "two"), ("amd-ucode/c.bin", "amd")]
        {
            tree.insert(format!("/usr/lib/firmware/{path}").into(), spool.file(text.as_bytes(), 0o644).unwrap())
                .unwrap();
        }
        let text = String::from_utf8(archive(&tree, vendors).unwrap()).unwrap();
        assert_eq!(text.find("one,two").unwrap() % 16, 0);
        assert!(text.contains("kernel/x86/microcode/GenuineIntel.bin\0one") && text.contains("AuthenticAMD.bin\0amd"));
    }
}
