//! Reads the user's text files, and makes errors that point at a place in them.

mod invisible;
mod keys;
mod serde_message;
mod toml_scan;

use std::{
    io::Read,
    ops::Range,
    path::{Component, Path, PathBuf},
};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Context, Result, anyhow, ensure};

pub use self::{invisible::Invisible, keys::FileKind, toml_scan::scan as scan_toml};

const MAX_STRAYS_SHOWN: usize = 10;
const MAX_BYTES_SHOWN: usize = 2000;

/// One or more TOML files, kept so that errors can quote them.
///
/// Each file has its own range of offsets, so a span also identifies its file.
#[derive(Clone, Debug, Default)]
pub struct TomlFiles {
    files: Vec<Text>,
    /// The folder that stands for `/`, if the files came from a bundle.
    root: Option<PathBuf>,
    kind: FileKind,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
struct Text {
    path: PathBuf,
    content: String,
    start: usize,
    /// The offsets in `content` of its line feeds.
    line_ends: Vec<usize>,
}

/// Reads a UTF-8 file, without its byte-order mark.
pub fn read_text(path: &Path, max_size: u64) -> Result<String> {
    let mut bytes = Vec::new();
    fs_err::File::open(path)?.take(max_size + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= max_size, "{} is larger than {}", path.display(), crate::size::Size(max_size));
    let text = String::from_utf8(bytes).with_context(|| format!("{} must be saved as UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Returns the YAML and JSON files in a folder, sorted, and without hidden ones.
pub fn manifests_in(folder: &Path) -> Result<Vec<std::path::PathBuf>> {
    let mut files = fs_err::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        !name.starts_with('.')
            && [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending))
            && file.is_file()
    });
    files.sort();
    Ok(files)
}

/// Reads a TOML, YAML or INI file. It rejects a pasted Markdown code fence, which a parser would explain badly.
pub fn read_document(path: &Path, max_size: u64) -> Result<String> {
    let text = read_text(path, max_size)?;
    ensure!(
        !text.trim_start().starts_with("```"),
        "{} starts with a Markdown code fence; delete the two lines with ```",
        path.display()
    );
    Ok(text)
}

/// Returns the lines of a list, without blank lines and comments.
pub fn listed(list: &str) -> impl Iterator<Item = String> {
    list.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from)
}

/// Makes a path absolute and removes each `..`, without looking at the disk.
pub fn full_path(path: &Path) -> std::io::Result<PathBuf> {
    std::path::absolute(path).map(|path| without_parent_steps(&path))
}

fn without_parent_steps(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut full, part| {
        if part == Component::ParentDir {
            _ = full.pop()
        } else {
            full.push(part)
        }
        full
    })
}

impl TomlFiles {
    pub fn new(kind: FileKind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn under(self, root: Option<&Path>) -> Self {
        Self { root: root.map(PathBuf::from), ..self }
    }

    /// Adds a TOML file. Returns its content padded with spaces, so that a parser's spans fall in this file's range.
    pub fn add(&mut self, path: &Path, content: String) -> Result<String> {
        let strays = scan_toml(path.display(), &content)?;
        let start = self.files.last().map_or(0, |last| last.start + last.content.len() + 1);
        let placed = " ".repeat(start) + &content;
        let line_ends = memchr::memchr_iter(b'\n', content.as_bytes()).collect();
        self.files.push(Text { path: path.to_owned(), content, start, line_ends });

        let span = |offset| start + offset..start + offset;
        if let Some(stray) = strays.iter().find(|stray| !stray.is_quoted) {
            let message = format!("there is {} here", stray.character);
            return Err(self.mistake(span(stray.offset), &message, Invisible::REMEDY));
        }
        for stray in strays.iter().take(MAX_STRAYS_SHOWN) {
            let (place, character) = (self.place(span(stray.offset)), stray.character);
            self.warnings.push(format!("{place}: there is {character} within quotes; {}", Invisible::REMEDY));
        }
        Ok(placed)
    }

    /// Returns the paths of the files, in the order in which they were added.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|text| text.path.as_path())
    }

    fn at(&self, offset: usize) -> &Text {
        &self.files[self.files.partition_point(|text| text.start <= offset) - 1]
    }

    /// Resolves `path` relative to the file that contains `span`.
    pub fn locate(&self, span: Range<usize>, path: &Path) -> PathBuf {
        let folder = self.at(span.start).path.parent().unwrap_or(Path::new(""));
        let Some(root) = &self.root else { return folder.join(path) };
        let original =
            without_parent_steps(&Path::new("/").join(folder.strip_prefix(root).unwrap_or(folder)).join(path));
        root.iter().chain(original.iter().skip(1)).collect()
    }

    /// Returns the start of `span` as `FILE:LINE`.
    pub fn place(&self, span: Range<usize>) -> String {
        let text = self.at(span.start);
        format!("{}:{}", text.path.display(), text.line_of(span.start - text.start) + 1)
    }

    /// Makes an error that quotes the line at `span`, followed by a hint.
    pub fn mistake(&self, span: Range<usize>, message: &str, hint: &str) -> anyhow::Error {
        let text = self.at(span.start);
        let within = |offset: usize| text.content.floor_char_boundary(offset - text.start);
        let (start, end) = (within(span.start), within(span.end));
        // The renderer processes all of its input, so give it only the lines concerned.
        let first = text.line_of(start);
        let line = text.line(first);
        let shown = text.content.floor_char_boundary(line.start.max(start.saturating_sub(MAX_BYTES_SHOWN)))
            ..text.content.floor_char_boundary(text.line(text.line_of(end)).end.min(start + MAX_BYTES_SHOWN));
        let snippet = Snippet::source(&text.content[shown.clone()])
            .line_start(first + 1)
            .path(text.path.to_string_lossy())
            .annotation(AnnotationKind::Primary.span(start - shown.start..end.min(shown.end) - shown.start));
        let stray = Invisible::first_in(&text.content[start..end]);
        let note = stray.map(|(_, stray)| format!("\nhint: there is {stray} in it; {}", Invisible::REMEDY));
        let report = Renderer::plain().render(&[Level::ERROR.no_name().primary_title(message).element(snippet)]);
        anyhow!("{report}\nhint: {hint}{}", note.unwrap_or_default())
    }

    pub fn toml_mistake(&self, error: &toml::de::Error) -> anyhow::Error {
        let (message, hint) = serde_message::explain(error.message(), self.kind);
        self.mistake(error.span().unwrap_or_default(), &message, &hint)
    }
}

impl Text {
    /// Returns the index of the line that contains `offset`, counted from 0.
    fn line_of(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|end| *end < offset)
    }

    /// Returns the range of a line, including its line feed.
    fn line(&self, index: usize) -> Range<usize> {
        let start = index.checked_sub(1).map_or(0, |before| self.line_ends[before] + 1);
        start..self.line_ends.get(index).map_or(self.content.len(), |end| end + 1)
    }
}
