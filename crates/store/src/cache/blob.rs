//! Whole files that are written once and then mapped, so that all ranks share one copy in memory.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Bytes;
use tempfile::NamedTempFile;
use twox_hash::XxHash3_64;

use super::ledger::PAGE;
use super::{Cache, Key, KeyHasher, held_file, mapped};

const CHECKSUM: usize = size_of::<u64>();
const WRITE_BYTES: usize = 1 << 20;

/// Bytes as they were written. They are not evicted while any slice of them lives.
pub type Blob = Bytes;

/// Keeps a set of objects from being evicted for as long as it lives.
pub struct Hold(#[expect(dead_code, reason = "held for its lock")] Blob);

/// Writes a blob to the cache, or to memory if there is no cache or no room.
pub struct BlobWriter<'a> {
    target: Option<(&'a Cache, NamedTempFile, PathBuf)>,
    in_file: usize,
    pending: Vec<u8>,
    checksum: XxHash3_64,
}

impl<'a> BlobWriter<'a> {
    /// Starts the blob that `key` will find.
    pub fn new(cache: Option<&'a Cache>, key: Key) -> Self {
        Self::in_folder(cache, "blobs", key)
    }

    fn in_folder(cache: Option<&'a Cache>, folder: &str, key: Key) -> Self {
        let target = cache.and_then(|cache| {
            let folder = cache.root.join(folder);
            Some((cache, held_file(&cache.place, &folder).ok()?, folder.join(key.to_string())))
        });
        Self { target, in_file: 0, pending: Vec::new(), checksum: XxHash3_64::new() }
    }

    /// The bytes written so far.
    pub fn position(&self) -> usize {
        self.in_file + self.pending.len()
    }

    /// Makes it visible to other processes, if it is in the cache.
    pub fn finish(mut self) -> io::Result<Blob> {
        let len = self.position();
        self.pending.extend(self.checksum.finish().to_le_bytes());
        self.flush()?;
        let Some((_, file, path)) = self.target else {
            return Ok(Bytes::from(self.pending).slice(..len));
        };
        // If the cache was deleted meanwhile, the file still serves this process.
        let file = file.persist(path).unwrap_or_else(|error| error.file.into_file());
        Ok(mapped::map(file)?.slice(..len))
    }
}

impl Write for BlobWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.checksum.write(bytes);
        self.pending.extend_from_slice(bytes);
        if self.pending.len() >= WRITE_BYTES {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some((cache, file, _)) = &self.target else { return Ok(()) };
        if cache.reserve(self.pending.len() as u64 + PAGE)
            && cache.note_failure(file.as_file().write_all(&self.pending)).is_some()
        {
            self.in_file += self.pending.len();
            self.pending.clear();
        } else {
            let mut all = vec![0; std::mem::take(&mut self.in_file)];
            file.as_file().read_exact_at(&mut all, 0)?;
            all.append(&mut self.pending);
            (self.target, self.pending) = (None, all);
        }
        Ok(())
    }
}

impl Cache {
    /// The blob of `key`, if it is there and whole.
    pub fn blob(&self, key: Key) -> Option<Blob> {
        self.blob_in("blobs", key).ok()
    }

    /// Deletes a blob that is out of date. Whoever has it mapped keeps it.
    pub fn forget_blob(&self, key: Key) {
        let _ = std::fs::remove_file(self.root.join(format!("blobs/{key}")));
    }

    fn blob_in(&self, folder: &str, key: Key) -> io::Result<Blob> {
        let file = File::open(self.root.join(format!("{folder}/{key}")))?;
        file.lock_shared()?;
        let len = file.metadata()?.len().saturating_sub(CHECKSUM as u64);
        // Read rather than mapped, so that columns which are never used never count as resident.
        let mut content = BufReader::with_capacity(256 << 10, (&file).take(len));
        let (mut checksum, mut stored) = (XxHash3_64::new(), [0; CHECKSUM]);
        while let chunk @ [_, ..] = content.fill_buf()? {
            checksum.write(chunk);
            let len = chunk.len();
            content.consume(len);
        }
        file.read_exact_at(&mut stored, len)?;
        if stored != checksum.finish().to_le_bytes() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(mapped::map(file)?.slice(..len as usize))
    }

    /// Spares these objects from eviction, whether they are cached yet or not.
    pub fn hold(&self, objects: impl Iterator<Item = Key>) -> Option<Hold> {
        let keys: Vec<u8> = objects.flat_map(|key| (key.0 as u64).to_le_bytes()).collect();
        let key = KeyHasher::of(&keys);
        let write = |_| {
            let mut writer = BlobWriter::in_folder(Some(self), "holds", key);
            writer.write_all(&keys)?;
            writer.finish()
        };
        self.blob_in("holds", key).or_else(write).ok().map(Hold)
    }
}
