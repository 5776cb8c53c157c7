//! The kernel's command line. It is the same for either slot and either firmware.

use anyhow::{Result, ensure};

use super::Root;

const STANDARD: [&str; 6] = [
    // The last one becomes /dev/console. The kernel's log goes to both.
    "console=tty0",
    "console=ttyS0,115200n8",
    "loglevel=5",
    // A slot on trial gives way by restarting.
    "panic=10",
    // Read the second partition table if the power failed while the first was being written.
    "gpt",
    "systemd.gpt_auto=0",
];

/// The kernel keeps 2,047 bytes, and kimg and GRUB need some of them.
const MAX_LENGTH: usize = 1700;

/// A recipe's arguments, known to pass through GRUB and the unified image unchanged.
#[derive(Debug)]
pub struct KernelArgs(Vec<String>);

impl KernelArgs {
    pub fn new(args: &[String]) -> Result<Self> {
        let args: Vec<String> = args.iter().flat_map(|arg| arg.split_whitespace()).map(str::to_owned).collect();
        for arg in &args {
            ensure!(
                arg.chars().all(|letter| letter.is_ascii_graphic() && !matches!(letter, '"' | '\'' | '\\')),
                "the kernel argument {arg:?} may hold only ASCII, without quotes or backslashes"
            );
            let reserved = ["kimg.root-hash=", "kimg.hash-offset="].iter().any(|key| arg.starts_with(key));
            ensure!(!reserved, "the kernel argument {arg:?} is set by kimg; leave it out");
        }
        let length = args.join(" ").len();
        ensure!(length <= MAX_LENGTH, "the kernel arguments take {length} bytes, and at most {MAX_LENGTH} fit");
        Ok(Self(args))
    }

    /// The recipe's come last, so that they win.
    pub(super) fn command_line(&self, root: &Root) -> Vec<String> {
        let root = [format!("kimg.root-hash={}", root.hash.hex()), format!("kimg.hash-offset={}", root.hash_offset)];
        root.into_iter().chain(STANDARD.map(String::from)).chain(self.0.iter().cloned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_string_may_hold_several_arguments() {
        assert_eq!(KernelArgs::new(&[" a=1\tb=$x;y\r\n".into(), "".into()]).unwrap().0, ["a=1", "b=$x;y"]);
    }

    #[test]
    fn arguments_that_would_change_on_the_way_are_refused() {
        for (arg, cause) in [
            ("a='b'", "without quotes"),
            ("a=\"b c\"", "without quotes"),
            ("a=\0", "only ASCII"),
            ("kimg.root-hash=00", "set by kimg"),
            (&"a".repeat(1701), "at most 1700"),
        ] {
            let error = KernelArgs::new(&[arg.into()]).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
