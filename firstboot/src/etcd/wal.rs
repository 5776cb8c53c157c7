//! Reads just enough of etcd's write-ahead log to tell which member it belongs to, and whether a leader wrote to it.

use std::{
    io::{BufReader, ErrorKind, Read},
    path::Path,
};

use anyhow::{Result, ensure};
use fs_err as fs;
use kimg_model::{
    decisions::founding::{Log, MemberIdentity},
    values::etcd_ids::{ClusterId, MemberId},
};
use prost::Message;

use crate::system::files::if_present;

pub const FIRST_SEGMENT: &str = "0000000000000000-0000000000000000.wal";
/// The entries that list the founders have term 1. Every leader has a higher one.
const BOOTSTRAP_TERM: u64 = 1;
/// Far larger than any record in a blank log.
const LARGEST_RECORD: u64 = 1 << 20;

const METADATA: i64 = 1;
const ENTRY: i64 = 2;
const VOTE: i64 = 3;
const CHECKSUM: i64 = 4;
const SNAPSHOT: i64 = 5;

#[derive(Message)]
struct Record {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

#[derive(Message)]
struct Metadata {
    #[prost(uint64, tag = "1")]
    member: u64,
    #[prost(uint64, tag = "2")]
    cluster: u64,
}

#[derive(Message)]
struct Entry {
    #[prost(uint64, tag = "2")]
    term: u64,
}

#[derive(Message)]
struct Snapshot {
    #[prost(uint64, tag = "1")]
    index: u64,
}

/// Classifies the log in `folder`. `is_growing` means that etcd runs, so the last record may be incomplete.
pub fn read(folder: &Path, is_growing: bool) -> Result<Log> {
    let entries = if_present(fs::read_dir(folder))?.into_iter().flatten().collect::<Result<Vec<_>, _>>()?;
    let segments =
        entries.iter().map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|end| end == "wal"));
    let Some(newest) = segments.max() else { return Ok(Log::None) };
    Ok(match classify(BufReader::new(fs::File::open(&newest)?), is_growing) {
        Log::Blank(identity) if !newest.ends_with(FIRST_SEGMENT) => Log::Data(identity),
        log => log,
    })
}

/// Classifies the bytes of a log's first segment.
pub fn classify(mut segment: impl Read, is_growing: bool) -> Log {
    let Some(identity) = read_identity(&mut segment) else { return Log::Damaged };
    if is_blank(&mut segment).unwrap_or(is_growing) { Log::Blank(identity) } else { Log::Data(identity) }
}

fn read_identity(segment: &mut impl Read) -> Option<MemberIdentity> {
    let mut next = |kind| next_record(segment).ok()?.filter(|record| record.kind == kind);
    next(CHECKSUM)?;
    let metadata = Metadata::decode(&*next(METADATA)?.data).ok()?;
    Some(MemberIdentity { cluster: ClusterId(metadata.cluster), member: MemberId(metadata.member) })
}

fn is_blank(segment: &mut impl Read) -> Result<bool> {
    while let Some(record) = next_record(segment)? {
        let is_blank = match record.kind {
            VOTE | CHECKSUM => true,
            ENTRY => Entry::decode(&*record.data)?.term == BOOTSTRAP_TERM,
            // A restored backup has only term 1, but starts from a snapshot.
            SNAPSHOT => Snapshot::decode(&*record.data)?.index == 0,
            _ => false,
        };
        if !is_blank {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Reads one record. Each follows its length and is padded to 8 bytes. The rest of the file is zeros.
fn next_record(segment: &mut impl Read) -> Result<Option<Record>> {
    let mut header = [0; 8];
    match segment.read_exact(&mut header) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
        result => result?,
    }
    // The top byte only repeats how much padding there is.
    let length = u64::from_le_bytes(header) << 8 >> 8;
    if length == 0 {
        return Ok(None);
    }
    ensure!(length <= LARGEST_RECORD, "a record of {length} bytes");
    let mut bytes = vec![0; length.next_multiple_of(8) as usize];
    segment.read_exact(&mut bytes)?;
    Ok(Some(Record::decode(&bytes[..length as usize])?))
}

#[cfg(test)]
pub mod tests {

    use proptest::prelude::*;

    use super::*;

    pub const IDENTITY: MemberIdentity = MemberIdentity { cluster: ClusterId(u64::MAX), member: MemberId(7) };

    fn frame(kind: i64, message: impl Message) -> Vec<u8> {
        let mut record = Record { kind, data: message.encode_to_vec() }.encode_to_vec();
        let (length, padded) = (record.len(), record.len().next_multiple_of(8));
        let flag = if padded == length { 0 } else { 0x80 | (padded - length) as u64 };
        record.resize(padded, 0);
        [(length as u64 | flag << 56).to_le_bytes().to_vec(), record].concat()
    }

    pub fn segment(snapshot: u64, terms: &[u64]) -> Vec<u8> {
        let metadata = Metadata { member: IDENTITY.member.0, cluster: IDENTITY.cluster.0 };
        let head = [frame(CHECKSUM, ()), frame(METADATA, metadata), frame(SNAPSHOT, Snapshot { index: snapshot })];
        let entries = terms.iter().map(|&term| frame(ENTRY, Entry { term }));
        head.into_iter().chain(entries).chain([frame(VOTE, Entry { term: 9 })]).flatten().collect()
    }

    #[test]
    fn only_a_log_without_a_leader_or_a_snapshot_is_blank() {
        for (snapshot, terms, expected) in [
            (0, &[][..], Log::Blank(IDENTITY)),
            (0, &[1, 1, 1], Log::Blank(IDENTITY)),
            (0, &[1, 1, 1, 2], Log::Data(IDENTITY)),
            (3, &[1, 1, 1], Log::Data(IDENTITY)),
        ] {
            let preallocated = [segment(snapshot, terms), vec![0; 64]].concat();
            assert_eq!(classify(&*preallocated, false), expected, "snapshot {snapshot}, terms {terms:?}");
        }
    }

    #[test]
    fn a_torn_record_counts_as_data_once_etcd_has_stopped() {
        let whole = segment(0, &[1]);
        let torn = &whole[..whole.len() - 1];
        assert_eq!(classify(torn, true), Log::Blank(IDENTITY));
        assert_eq!(classify(torn, false), Log::Data(IDENTITY));
        assert_eq!(classify(&whole[..20], false), Log::Damaged);
    }

    #[test]
    fn a_later_segment_means_data() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(read(&folder.path().join("absent"), false).unwrap(), Log::None);
        fs::write(folder.path().join("0.tmp"), [0; 8]).unwrap();
        assert_eq!(read(folder.path(), false).unwrap(), Log::None);
        fs::write(folder.path().join(FIRST_SEGMENT), segment(0, &[1])).unwrap();
        assert_eq!(read(folder.path(), false).unwrap(), Log::Blank(IDENTITY));
        fs::write(folder.path().join("0000000000000001-0000000000000400.wal"), segment(0, &[])).unwrap();
        assert_eq!(read(folder.path(), false).unwrap(), Log::Data(IDENTITY));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn nothing_that_follows_a_leaders_entry_makes_a_log_blank(term in 2u64.., tail: Vec<u8>, is_growing: bool) {
            prop_assert_eq!(classify(&*[segment(0, &[1, term]), tail].concat(), is_growing), Log::Data(IDENTITY));
        }

        #[test]
        fn a_file_is_never_taken_for_no_log(at in 0usize..64, byte: u8) {
            let mut bytes = segment(0, &[1, 1]);
            bytes[at] = byte;
            prop_assert_ne!(classify(&*bytes, false), Log::None);
        }
    }
}
