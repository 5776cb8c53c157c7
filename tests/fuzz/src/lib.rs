//! Runs each of kimg's own parsers on bytes, and then the code that uses its result. A parser may refuse the bytes. It
//! must not panic, hang, or take much memory.

mod text;
mod updates;

use anyhow::{Result, ensure};
use kimg_model::decisions::founding::Log;

pub type Parser = fn(&[u8]) -> Result<()>;

/// Each has a folder of first inputs in `seeds`.
pub const PARSERS: [(&str, Parser); 7] = [
    ("yaml", text::yaml),
    ("cloud-config", text::cloud_config),
    ("network", text::network),
    ("inventory", text::inventory),
    ("etcd-log", etcd_log),
    ("update", updates::update),
    ("delta", updates::delta),
];

fn etcd_log(input: &[u8]) -> Result<()> {
    let [stopped, growing] = [false, true].map(|is_growing| kimg_firstboot::classify_log(input, is_growing));
    // A blank log may be deleted.
    assert!(!matches!(stopped, Log::Blank(_)) || growing == stopped);
    ensure!(stopped != Log::Damaged, "it is damaged");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    /// From an input that is refused at once, the fuzzer would hardly reach the code behind the first checks.
    #[test]
    fn each_parser_accepts_its_seeds_and_refuses_noise() {
        for (name, parse) in PARSERS {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
            for seed in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                parse(&fs::read(&seed).unwrap()).unwrap_or_else(|error| panic!("{}: {error:#}", seed.display()));
            }
            assert!(parse(b"#cloud-config\n[: {").is_err(), "{name}");
        }
    }
}
