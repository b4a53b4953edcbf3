//! Byte ranges of objects, each behind its own checksum.
//!
//! A piece's place in the file follows from its offset alone, so finding it takes one read and no
//! table, and two processes that store it at once write the same bytes to the same place. Pieces
//! that overlap, or start within one cell, displace each other.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use forebay_tiers::Existing;
use twox_hash::XxHash3_64;

use super::ledger::PAGE;
use super::{Cache, Key};

const CHECKSUM: usize = size_of::<u64>();
/// The copy has room for one checksum in every cell of the object. Objects with pieces that lie
/// closer together than this have smaller cells.
pub const CELL: u64 = 256;

fn place(offset: u64, cell: u64) -> u64 {
    offset + offset / cell * CHECKSUM as u64
}

/// Never zero, which is what a hole reads as.
fn checksum(key: Key, offset: u64, bytes: &[u8]) -> [u8; CHECKSUM] {
    (XxHash3_64::oneshot_with_seed(key.0 as u64 ^ offset, bytes) | 1).to_le_bytes()
}

/// The open copy of an object.
pub(crate) struct CachedObject {
    key: Key,
    cell: u64,
    file: File,
}

impl CachedObject {
    /// Whether a piece seems to start at `offset`. Only reading it tells for sure.
    pub fn has(&self, offset: u64) -> bool {
        let mut stored = [0; CHECKSUM];
        self.file.read_exact_at(&mut stored, place(offset, self.cell)).is_ok() && stored[0] & 1 == 1
    }

    /// Reads a piece into `buffer`, and returns where it starts there.
    pub fn read(&self, offset: u64, len: usize, buffer: &mut Vec<u8>) -> Option<usize> {
        let record = crate::source::room(buffer, CHECKSUM + len);
        self.file.read_exact_at(record, place(offset, self.cell)).ok()?;
        (record[..CHECKSUM] == checksum(self.key, offset, &record[CHECKSUM..])).then_some(CHECKSUM)
    }
}

impl Cache {
    fn object_path(&self, key: Key) -> PathBuf {
        let name = key.to_string();
        self.root.join(format!("pieces/{}/{name}", &name[..2]))
    }

    pub(crate) fn object(&self, key: Key, cell: u64) -> Option<CachedObject> {
        File::open(self.object_path(key)).ok().map(|file| CachedObject { key, cell, file })
    }

    /// A piece of an object whose pieces lie at least a [`CELL`] apart, if it is here and whole.
    pub fn piece(&self, key: Key, offset: u64, len: usize) -> Option<bytes::Bytes> {
        let mut buffer = Vec::new();
        let start = self.object(key, CELL)?.read(offset, len, &mut buffer)?;
        Some(bytes::Bytes::from(buffer).slice(start..))
    }

    /// Whether such a piece seems to be here.
    pub fn has_piece(&self, key: Key, offset: u64) -> bool {
        self.object(key, CELL).is_some_and(|object| object.has(offset))
    }

    /// Keeps pieces of one object, given by offset, and says whether there was room.
    pub fn insert(&self, key: Key, cell: u64, pieces: &[(u64, &[u8])]) -> bool {
        let (mut pages, mut last_page) = (0, None);
        for (offset, bytes) in pieces {
            let first = place(*offset, cell) / PAGE;
            let last = (place(*offset, cell) + (CHECKSUM + bytes.len() - 1) as u64) / PAGE;
            pages += last - first + u64::from(last_page.replace(last) != Some(first));
        }
        // The file system's own records of the file take some room too.
        self.reserve(pages * PAGE + 256)
            && self.note_failure(self.write(key, cell, pieces)).is_some()
    }

    fn write(&self, key: Key, cell: u64, pieces: &[(u64, &[u8])]) -> io::Result<()> {
        let file = self.place.open(&self.object_path(key), Existing::Keep)?;
        let mut record = Vec::new();
        pieces.iter().try_for_each(|&(offset, bytes)| {
            record.clear();
            record.extend(checksum(key, offset, bytes));
            record.extend_from_slice(bytes);
            file.write_all_at(&record, place(offset, cell))
        })
    }
}
