//! Copies sparse files without reading their holes. Disks are mostly holes, and reading one costs as much as reading
//! data.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::Path,
};

use nix::unistd::{Whence, lseek};

const CHUNK: usize = 256 << 10;

/// Writes the data of `from` into `to` at `offset`, leaving holes as they are.
pub fn copy(from: &Path, mut to: &File, offset: u64) -> io::Result<()> {
    let from = fs_err::File::open(from)?.into_file();
    for extent in extents(&from)? {
        to.seek(SeekFrom::Start(offset + extent.start))?;
        io::copy(&mut part(&from, &extent)?, &mut to)?;
    }
    Ok(())
}

/// Makes `to` a new file with the content and the holes of `from`.
pub fn duplicate(from: &Path, to: &Path) -> io::Result<()> {
    let new = fs_err::File::create(to)?;
    new.set_len(fs_err::metadata(from)?.len())?;
    copy(from, new.file(), 0)
}

/// Streams all of `from`, with zeros for its holes.
pub fn stream(from: &Path, to: &mut impl Write) -> io::Result<()> {
    let from = fs_err::File::open(from)?.into_file();
    let (length, zeros) = (from.metadata()?.len(), vec![0; CHUNK]);
    let mut position = 0;
    for extent in extents(&from)?.into_iter().chain(std::iter::once(length..length)) {
        for start in (position..extent.start).step_by(CHUNK) {
            to.write_all(&zeros[..(extent.start - start).min(CHUNK as u64) as usize])?;
        }
        io::copy(&mut BufReader::with_capacity(CHUNK, part(&from, &extent)?), to)?;
        position = extent.end;
    }
    Ok(())
}

fn part<'a>(mut file: &'a File, extent: &Range<u64>) -> io::Result<io::Take<&'a File>> {
    file.seek(SeekFrom::Start(extent.start))?;
    Ok(file.take(extent.end - extent.start))
}

fn extents(file: &File) -> io::Result<Vec<Range<u64>>> {
    let (mut extents, mut end) = (Vec::new(), 0);
    loop {
        let start = match lseek(file, end, Whence::SeekData) {
            Err(nix::Error::ENXIO) => return Ok(extents),
            found => found?,
        };
        end = lseek(file, start, Whence::SeekHole)?;
        extents.push(start as u64..end as u64);
    }
}
