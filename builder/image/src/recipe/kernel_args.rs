//! The kernel arguments of a recipe.

use anyhow::{Result, anyhow, ensure};
use kimg_base::hint::Hinted;

/// The kernel accepts 2,047 bytes, and kimg and GRUB need some of them.
const MAX_LENGTH: usize = 1650;

/// A recipe's arguments, known to pass through GRUB and the unified image unchanged.
#[derive(Debug)]
pub struct KernelArgs(Vec<String>);

impl KernelArgs {
    /// Checks one argument. The error is a hint that says how to write it.
    pub fn check(arg: &str) -> Result<(), &'static str> {
        if arg.is_empty() || !arg.bytes().all(|byte| byte.is_ascii_graphic() && !br#""'\"#.contains(&byte)) {
            return Err(
                r#"give each its own string with no space, quote or backslash in it, as in ["quiet", "iommu=pt"]"#,
            );
        }
        if ["kimg.root-hash=", "kimg.hash-offset=", "kimg.workloads="].iter().any(|own| arg.starts_with(own)) {
            return Err("kimg sets this one; leave it out");
        }
        Ok(())
    }

    pub fn new(args: &[String]) -> Result<Self> {
        for arg in args {
            Self::check(arg).map_err(|hint| anyhow!("{arg:?} cannot be a kernel argument: {hint}"))?;
        }
        let length = args.join(" ").len();
        ensure!(
            length <= MAX_LENGTH,
            Hinted::new(
                format!("the kernel arguments take {length} bytes, and at most {MAX_LENGTH} fit"),
                "set a module's options in a file under /etc/modprobe.d"
            )
        );
        Ok(Self(args.to_vec()))
    }

    /// Rejects an argument that an iPXE script cannot pass on unchanged.
    pub fn check_for_ipxe(arg: &str) -> Result<()> {
        let is_syntax = arg.contains("${") || arg.starts_with('#') || ["&&", "||", ";"].contains(&arg);
        let problem = format!("iPXE would take the kernel argument {arg:?} for its own syntax");
        ensure!(!is_syntax, Hinted::new(problem, "leave it out, or do not build `netboot`"));
        Ok(())
    }

    pub fn as_slice(&self) -> &[String] {
        &self.0
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn arguments_that_would_change_on_the_way_are_refused() {
        for (arg, cause) in [
            ("a='b'", "no space, quote"),
            ("a=\"b c\"", "no space, quote"),
            ("a=\0", "no space, quote"),
            ("kimg.root-hash=00", "kimg sets"),
            (&"a".repeat(1651), "at most 1650"),
        ] {
            let error = KernelArgs::new(&[arg.into()]).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
