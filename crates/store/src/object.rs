//! One version of one file, and reads that are conditional on it.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use crate::error::Cause;
use crate::{Error, Key, KeyHasher, Location, Stop};

/// Longer ranges are fetched in parts, side by side.
pub(crate) const PART_BYTES: u64 = 8 << 20;
const PARALLEL_PARTS: usize = 8;

/// What tells one content of a file from another.
#[derive(Clone, Debug, Default, Hash, PartialEq, Eq)]
pub struct Version {
    /// When it was written, in nanoseconds since 1970; zero where there is a tag.
    pub modified: i64,
    /// Its entity tag, or empty.
    pub tag: String,
}

impl Version {
    /// The tag without quotes, which Azure adds in one kind of answer and not in the other.
    pub fn bare_tag(&self) -> &str {
        self.tag.trim_matches('"')
    }

    pub(crate) fn of_file(metadata: &Metadata) -> Self {
        let modified =
            metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
        Self { modified, tag: String::new() }
    }
}

/// A file as it was listed.
#[derive(Clone)]
pub struct Object {
    /// Where it lies.
    pub location: Location,
    /// Its bytes.
    pub size: u64,
    /// Which content it had.
    pub version: Version,
}

impl Object {
    /// Names this content of this file in the cache.
    pub fn key(&self) -> Key {
        KeyHasher::of((self.location.identity(), self.size, &self.version))
    }

    /// Reads a range, past the cache.
    pub fn read(&self, range: Range<u64>, stop: &Stop) -> Result<Bytes, Error> {
        let bytes = match self.location {
            Location::Local(_) => self.read_local(range),
            Location::Remote(..) => stop.block_on(self.fetch(range)),
        };
        bytes.map_err(|cause| cause.of("read", &self.location))
    }

    pub(crate) async fn fetch(&self, range: Range<u64>) -> Result<Bytes, Cause> {
        let Location::Remote(bucket, path) = &self.location else {
            let this = self.clone();
            let read = tokio::task::spawn_blocking(move || this.read_local(range));
            return read.await.map_err(Cause::invalid)?;
        };
        if range.end - range.start <= PART_BYTES {
            return bucket.read(path, self, range).await;
        }
        let starts = range.clone().step_by(PART_BYTES as usize);
        let part = |start| bucket.read(path, self, start..range.end.min(start + PART_BYTES));
        let mut parts = futures::stream::iter(starts).map(part).buffered(PARALLEL_PARTS);
        let mut whole = Vec::with_capacity((range.end - range.start) as usize);
        while let Some(part) = parts.try_next().await? {
            whole.extend_from_slice(&part);
        }
        Ok(whole.into())
    }

    fn read_local(&self, range: Range<u64>) -> Result<Bytes, Cause> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_from(&File::open(self.location.path())?, range.start, &mut bytes)?;
        Ok(bytes.into())
    }

    /// Reads from this object's local `file`.
    pub(crate) fn read_from(&self, file: &File, offset: u64, out: &mut [u8]) -> Result<(), Cause> {
        let outcome = file.read_exact_at(out, offset);
        // Checked after the read, to catch a write that overlapped it.
        let metadata = file.metadata()?;
        if metadata.len() != self.size || Version::of_file(&metadata) != self.version {
            return Err(Cause::changed());
        }
        Ok(outcome?)
    }
}
