//! Reads containers' log files. This needs neither the API nor kubelet.

use std::{
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::Result;
use fs_err as fs;
use kimg_model::api::logs::{LogCursor, LogLine, LogPage};
use time::OffsetDateTime;

use crate::system::{files::readable_entries, machine::Machine};

const FOLDER: &str = "/var/log/pods";
const PAGE_BYTES: u64 = 1 << 20;
/// A file starts with the time of its first line, to the nanosecond.
const STAMP_BYTES: u64 = 30;

/// The logs of one container, with those of its earlier runs.
pub struct ContainerLogs {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    folder: PathBuf,
}

impl ContainerLogs {
    pub fn all(machine: &Machine) -> Vec<Self> {
        let describe = |folder: PathBuf| {
            let name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
            // A pod's folder is `NAMESPACE_NAME_UID`.
            let mut parts = Vec::from_iter(name(folder.parent()?)?.split('_').map(str::to_owned)).into_iter();
            Some(Self { namespace: parts.next()?, pod: parts.next()?, container: name(&folder)?, folder })
        };
        readable_entries(machine.path(FOLDER)).into_iter().flat_map(readable_entries).filter_map(describe).collect()
    }

    /// Returns the files that kubelet has not compressed yet, which hold the newest lines.
    pub fn files(&self) -> Vec<PathBuf> {
        let is_plain = |path: &PathBuf| path.extension().is_some_and(|ending| ending != "gz" && ending != "tmp");
        readable_entries(&self.folder).into_iter().filter(is_plain).collect()
    }
}

/// Reads the lines of `period` that come after `cursor`.
pub fn read(containers: &[ContainerLogs], period: Range<OffsetDateTime>, cursor: &LogCursor) -> Result<LogPage> {
    let mut files = Vec::new();
    for logs in containers {
        // kubelet may rotate or delete a file at any moment.
        for mut file in logs.files().into_iter().filter_map(|path| fs::File::open(path).ok()) {
            let mut stamp = Vec::new();
            (&mut file).take(STAMP_BYTES).read_to_end(&mut stamp)?;
            let source = format!("{}/{}", logs.pod, logs.container);
            files.push((format!("{} {source}", String::from_utf8_lossy(&stamp)), source, file));
        }
    }
    files.sort_by(|one, other| one.0.cmp(&other.0));
    let (mut page, mut room) = (LogPage::default(), PAGE_BYTES);
    for (key, source, mut file) in files {
        let mut offset = file.seek(SeekFrom::Start(cursor.files.get(&key).copied().unwrap_or(0)))?;
        let (mut reader, mut line) = (BufReader::new(file), Vec::new());
        while room > 0 {
            line.clear();
            let length = (&mut reader).take(PAGE_BYTES).read_until(b'\n', &mut line)? as u64;
            // The last line may still be being written.
            if line.pop_if(|end| *end == b'\n').is_none() && length < PAGE_BYTES {
                break;
            }
            (offset, room) = (offset + length, room.saturating_sub(length));
            let line = LogLine::from_container(&String::from_utf8_lossy(&line), &source);
            page.lines.extend(line.filter(|line| period.contains(&line.time)));
        }
        page.cursor.files.insert(key, offset);
    }
    page.lines.sort_by_key(|line| line.time);
    Ok(LogPage { has_more: room == 0, ..page })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestNode;

    #[test]
    fn a_follower_gets_each_whole_line_once_through_rotation_and_paging() {
        let (node, mut cursor) = (TestNode::new(), LogCursor::default());
        let folder = node.machine.path("/var/log/pods/shop_web-1_uid/app");
        fs::create_dir_all(&folder).unwrap();
        let line = |second: u8, text: &str| format!("2027-01-01T00:00:{second:02}.000000001Z stdout F {text}");
        let mut next = || {
            let always = OffsetDateTime::UNIX_EPOCH..OffsetDateTime::UNIX_EPOCH + time::Duration::days(99_999);
            let page = read(&ContainerLogs::all(&node.machine), always, &cursor).unwrap();
            cursor = page.cursor;
            (Vec::from_iter(page.lines.iter().map(|line| line.text.chars().take(5).collect::<String>())), page.has_more)
        };
        fs::write(folder.join("0.log"), line(1, "one\n") + &line(2, "tw")).unwrap();
        assert_eq!(next(), (vec!["one".into()], false));
        fs::write(folder.join("0.log.20270101-000003"), line(1, "one\n") + &line(2, "two\n")).unwrap();
        let long = line(4, &("x".repeat(600_000) + "\n"));
        fs::write(folder.join("0.log"), line(3, "three\n") + &long.repeat(2) + &line(5, "last\n")).unwrap();
        assert_eq!(next(), (["two", "three", "xxxxx", "xxxxx"].map(String::from).into(), true));
        assert_eq!(next(), (vec!["last".into()], false));
        assert_eq!(next(), (vec![], false));
    }
}
