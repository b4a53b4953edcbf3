//! Maps a finished file of the cache.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use bytes::Bytes;

/// The mapping keeps the file, and with it any lock on it.
pub(super) fn map(file: File) -> io::Result<Bytes> {
    struct Mapped(memmap2::Mmap, #[expect(dead_code, reason = "held for its lock")] File);

    impl AsRef<[u8]> for Mapped {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    // SAFETY: the directory is this user's alone, and a blob is never written once it has its name.
    let map = unsafe { memmap2::Mmap::map(&file)? };
    Ok(Bytes::from_owner(Mapped(map, file)))
}
