//! Inspects a built disk with programs other than kimg.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::{command::Run, paths::binaries};

/// Debian publishes this Secure Boot key and its passphrase, for tests.
pub const TEST_KEY: &str = "/usr/share/ovmf/PkKek-1-snakeoil";

/// Runs a shell script in `folder` and returns its output. Any failure fails the test.
pub fn shell(folder: &Path, script: &str) -> String {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin\n{script}");
    let mut bash = Command::new("bash");
    let outcome = bash.args(["-euo", "pipefail", "-c", &script]).current_dir(folder).attempt();
    outcome.unwrap_or_else(|printed| panic!("{script}\nfailed with {printed}"))
}

/// An output folder, and what its `image.json` says.
pub struct Built {
    pub dir: PathBuf,
    pub name: String,
    pub slot_size: u64,
    pub root_offset: u64,
    pub root_size: u64,
    pub hash_offset: u64,
    /// The root file system's verity hash, in hexadecimal.
    pub root_hash: String,
}

impl Built {
    pub fn open(dir: impl AsRef<Path>) -> Self {
        let dir = dir.as_ref().canonicalize().expect("the output folder exists");
        let json = fs::read(dir.join("image.json")).expect("image.json exists");
        let json: Value = serde_json::from_slice(&json).expect("image.json is JSON");
        let number = |key| json["disk"][key].as_u64().expect(key);
        Self {
            dir,
            name: json["name"].as_str().expect("name").into(),
            slot_size: number("slot-size"),
            root_offset: number("root-offset"),
            root_size: number("root-size"),
            hash_offset: number("hash-offset"),
            root_hash: json["disk"]["root-hash"].as_str().expect("root-hash").replace("sha256:", ""),
        }
    }

    /// Returns the path of the output with this extension, quoted for [`shell`].
    pub fn file(&self, extension: &str) -> String {
        let path = self.dir.join(format!("{}.{extension}", self.name));
        format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
    }

    /// Returns a shell command that copies the used part of slot A into `file` at `offset`.
    pub fn copy_root(&self, file: &str, offset: u64) -> String {
        let Self { root_offset, root_size, .. } = self;
        format!(
            "dd if={} of={file} skip={root_offset} count={root_size} seek={offset} bs=4M \
             iflag=skip_bytes,count_bytes oflag=seek_bytes conv=notrunc status=none",
            self.file("raw")
        )
    }

    /// Replaces the folder `out` with a signed copy.
    pub fn sign_with_test_key(&self, out: &Path) -> Self {
        let key = format!("--key <(openssl pkey -passin pass:snakeoil -in {TEST_KEY}.key) --cert {TEST_KEY}.pem");
        let (kimg, signed) = (binaries().join("kimg"), out.display());
        let sign = format!("'{0}' sign . {key} --out '{signed}'; '{0}' verify '{signed}'", kimg.display());
        shell(&self.dir, &format!("rm -rf '{signed}'; {sign}"));
        Self::open(out)
    }

    pub fn slot_uuid(&self) -> String {
        let hash = &self.root_hash;
        [&hash[..8], &hash[8..12], &hash[12..16], &hash[16..20], &hash[20..32]].join("-")
    }
}
