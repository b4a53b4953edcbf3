//! Reads a file on condition that it is the version that was listed.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::Path;
use std::time::UNIX_EPOCH;

const MAX_SAMPLE_BYTES: u64 = 2 << 30;

/// Why a sample's bytes cannot be had.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it has changed since the dataset was opened; open the dataset again")]
    Changed,
    #[error("it has {0} bytes; the limit is {MAX_SAMPLE_BYTES}")]
    TooLarge(u64),
}

pub(crate) fn version(metadata: &Metadata) -> i64 {
    let age = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    age.map_or(0, |age| age.as_nanos() as i64)
}

pub(crate) fn read<'a>(
    path: &Path,
    size: u64,
    listed_version: i64,
    buffer: &'a mut Vec<u8>,
) -> Result<&'a [u8], ReadError> {
    if size > MAX_SAMPLE_BYTES {
        return Err(ReadError::TooLarge(size));
    }
    let mut file = File::open(path)?;
    if buffer.len() < size as usize {
        *buffer = vec![0; size as usize];
    }
    let bytes = &mut buffer[..size as usize];
    let outcome = file.read_exact(bytes);
    // Checked after the read, to catch a write that overlapped it.
    let metadata = file.metadata()?;
    if metadata.len() != size || version(&metadata) != listed_version {
        return Err(ReadError::Changed);
    }
    outcome?;
    Ok(bytes)
}
