//! Imitates the dynamic loader on a tree, to find what a program needs and whether all of it is there.

mod object;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use kimg_base::hint::Hinted;
use kimg_model::values::architecture::Architecture;

use self::object::Object;
use super::tree::Tree;

/// The kernel reads this much of a script's first line.
pub const MAX_SHEBANG: u64 = 256;

/// Something that would keep a program from starting.
#[derive(Debug, PartialEq, Eq)]
enum Missing {
    Interpreter { of: PathBuf, path: String },
    Library { of: PathBuf, name: String },
    Version { of: PathBuf, library: String, version: String },
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Interpreter { of, path } => write!(f, "{} needs the interpreter {path}", of.display()),
            Self::Library { of, name } => write!(f, "{} needs the library {name}", of.display()),
            Self::Version { of, library, version } => {
                write!(f, "{} needs version {version} of {library}, which the one in the image lacks", of.display())
            }
        }
    }
}

/// Returns the programs with their interpreters and libraries, at the paths that the loader opens, for
/// [`Tree::subset`].
///
/// The error names everything that is missing, including symbol versions. A script needs its `#!` interpreter.
pub fn closure(tree: &Tree, programs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<BTreeSet<PathBuf>> {
    let mut loader = Loader { tree, files: BTreeSet::new(), missing: Vec::new() };
    for program in programs {
        let program = program.as_ref();
        loader.start(program).with_context(|| format!("cannot check the program {}", program.display()))?;
    }
    if !loader.missing.is_empty() {
        let missing: BTreeSet<String> = loader.missing.iter().map(|item| format!("\n  {item}")).collect();
        bail!("a program in the image could not start:{}", String::from_iter(missing));
    }
    Ok(loader.files)
}

/// The offset of `e_machine`.
const ELF_MACHINE: usize = 18;

/// Returns why a program that starts with these bytes cannot run in any image for `architecture`, if that is so.
pub fn why_unstartable(start: &[u8], architecture: Architecture) -> Option<Hinted> {
    if script_interpreter(start).is_some_and(|interpreter| interpreter.ends_with('\r')) {
        return Some(Hinted::new("its lines end in CR LF, as on Windows", "save it with LF alone"));
    }
    let hint = format!("use its build for {architecture}");
    if !start.starts_with(object::MAGIC_64_BIT_LITTLE_ENDIAN) {
        return start.starts_with(b"\x7fELF").then(|| Hinted::new("it is not a 64-bit ELF file", hint));
    }
    // The other way round is left alone: recipes for amd64 may carry programs for other machines, and always could.
    let built_for = Architecture::of_elf_machine(u16::from_le_bytes(*start.get(ELF_MACHINE..)?.first_chunk()?))?;
    (built_for == Architecture::Amd64 && built_for != architecture).then(|| Hinted::new("it is built for amd64", hint))
}

fn script_interpreter(start: &[u8]) -> Option<String> {
    let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    line.trim_start_matches([' ', '\t']).split([' ', '\t', '\n']).next().map(String::from)
}

struct Loader<'a> {
    tree: &'a Tree,
    files: BTreeSet<PathBuf>,
    missing: Vec<Missing>,
}

impl Loader<'_> {
    fn start(&mut self, program: &Path) -> Result<()> {
        if !self.files.insert(program.to_owned()) {
            return Ok(());
        }
        let file = self.tree.content(program)?;
        let mut start = Vec::new();
        file.clone().take(MAX_SHEBANG).read_to_end(&mut start)?;
        if let Some(interpreter) = script_interpreter(&start) {
            return self.start_interpreter(program, &interpreter);
        }
        let object = Object::parse(&file)?;
        if let Some(interpreter) = &object.interpreter {
            self.start_interpreter(program, interpreter)?;
        }
        self.link(program, object);
        Ok(())
    }

    fn start_interpreter(&mut self, program: &Path, path: &str) -> Result<()> {
        if self.tree.content(path).is_ok() {
            return self.start(Path::new(path));
        }
        self.missing.push(Missing::Interpreter { of: program.to_owned(), path: path.escape_debug().to_string() });
        Ok(())
    }

    /// Finds a program's libraries breadth first, as the loader does. A library is loaded once, for every object that
    /// names it.
    fn link(&mut self, program: &Path, object: Object) {
        let machine = object.machine;
        let mut versions_of: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let mut queue = VecDeque::from([(self.tree.resolve(program).unwrap_or_default(), object, Vec::new())]);
        while let Some((path, object, inherited)) = queue.pop_front() {
            let (own, rpaths) = match &object.runpath {
                Some(_) => (folders(&object.runpath, &path), inherited),
                None => {
                    let rpaths = [folders(&object.rpath, &path), inherited].concat();
                    (rpaths.clone(), rpaths)
                }
            };
            let search = [own, system_folders(machine)].concat();
            for name in &object.libraries {
                if versions_of.contains_key(name) {
                    continue;
                }
                let Some((found, mut library)) = self.find(name, &search, machine) else {
                    self.missing.push(Missing::Library { of: path.clone(), name: name.clone() });
                    continue;
                };
                versions_of.insert(name.clone(), std::mem::take(&mut library.defined_versions));
                self.files.insert(found.clone());
                queue.push_back((found, library, rpaths.clone()));
            }
            for (library, version) in object.needed_versions {
                // The loader only warns about a library that has no versions at all.
                if versions_of.get(&library).is_some_and(|defined| !defined.is_empty() && !defined.contains(&version)) {
                    self.missing.push(Missing::Version { of: path.clone(), library, version });
                }
            }
        }
    }

    fn find(&self, name: &str, search: &[PathBuf], machine: u16) -> Option<(PathBuf, Object)> {
        search.iter().map(|folder| folder.join(name)).find_map(|path| {
            let object = Object::parse(&self.tree.content(&path).ok()?).ok()?;
            (object.machine == machine).then_some((path, object))
        })
    }
}

fn folders(list: &Option<String>, object: &Path) -> Vec<PathBuf> {
    let origin = object.parent().unwrap_or(object).to_string_lossy();
    let folders = list.iter().flat_map(|list| list.split(':'));
    folders.map(|folder| folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into()).collect()
}

/// Returns the folders built into Debian's loader. `ld.so.conf` is ignored, because the files that kimg adds are in no
/// `ld.so.cache`.
fn system_folders(machine: u16) -> Vec<PathBuf> {
    let own = Architecture::of_elf_machine(machine).unwrap_or_default().facts().libraries;
    [own.trim_start_matches("/usr"), own, "/lib", "/usr/lib"].map(PathBuf::from).into()
}
