//! Counts what the cache holds, and evicts what no running job uses.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::lock::is_held;
use super::{Cache, Key};
use crate::Error;

/// What the cache holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct CacheStatus {
    /// The room that it takes on the disk.
    pub bytes: u64,
    /// The part of that which running jobs use, and which is therefore not evicted.
    pub bytes_in_use: u64,
    /// The files that it holds pieces of.
    pub objects: u64,
    /// The most that it may take.
    pub limit: u64,
}

struct Unused {
    last_use: i64,
    bytes: u64,
    path: PathBuf,
}

#[derive(Default)]
pub(super) struct Stock {
    /// What lies on the disk, and what running jobs may still add to it.
    pub bytes: u64,
    leased: u64,
    in_use: u64,
    objects: u64,
    unused: Vec<Unused>,
}

fn entries(folder: &Path) -> io::Result<Vec<DirEntry>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.collect(),
    }
}

impl Stock {
    fn count(&mut self, entry: &DirEntry, is_in_use: bool) {
        let Ok(metadata) = entry.metadata() else { return };
        let bytes = metadata.blocks() * 512;
        self.bytes += bytes;
        if is_in_use {
            self.in_use += bytes;
        } else if metadata.is_file() {
            let last_use = metadata.atime().max(metadata.mtime());
            self.unused.push(Unused { last_use, bytes, path: entry.path() });
        }
    }

    /// Deletes unused files, the longest unused first, until at most `bytes` are left.
    pub fn evict_to(&mut self, bytes: u64) {
        self.unused.sort_unstable_by_key(|file| std::cmp::Reverse(file.last_use));
        while self.bytes > bytes
            && let Some(file) = self.unused.pop()
        {
            if fs::remove_file(file.path).is_ok() {
                self.bytes -= file.bytes;
            }
        }
    }
}

impl Cache {
    /// The caller has the ledger, so no lease is granted meanwhile.
    pub(super) fn take_stock(&self) -> io::Result<Stock> {
        let (mut stock, mut held) = (Stock::default(), HashSet::new());
        for lease in entries(&self.books.join("leases"))? {
            match is_held(&lease.path()) {
                true => stock.leased += lease.metadata().map_or(0, |it| it.len()),
                false => drop(fs::remove_file(lease.path())),
            }
        }
        stock.bytes = stock.leased;
        for (above, folder) in
            [(&self.root, "holds"), (&self.root, "blobs"), (&self.books, "turns")]
        {
            for entry in entries(&above.join(folder))? {
                let is_in_use = is_held(&entry.path());
                if is_in_use && folder == "holds" {
                    let keys = fs::read(entry.path()).unwrap_or_default();
                    held.extend(keys.as_chunks().0.iter().map(|&key| u64::from_le_bytes(key)));
                }
                stock.count(&entry, is_in_use);
            }
        }
        for folder in entries(&self.root.join("pieces"))? {
            stock.count(&folder, false);
            for object in entries(&folder.path())? {
                let key = object.file_name().to_str().and_then(|it| it.parse::<Key>().ok());
                stock.count(&object, key.is_some_and(|key| held.contains(&(key.0 as u64))));
                stock.objects += 1;
            }
        }
        Ok(stock)
    }

    /// Counts what it holds.
    pub fn status(&self) -> Result<CacheStatus, Error> {
        let stock = self.ledger().and_then(|_ledger| self.take_stock());
        let stock = stock.map_err(|error| Error::local("list", self.path().display(), error))?;
        let bytes = stock.bytes - stock.leased;
        let limit = self.limit_given(bytes);
        Ok(CacheStatus { bytes, bytes_in_use: stock.in_use, objects: stock.objects, limit })
    }

    /// Deletes all that no running job uses, and returns the bytes freed.
    pub fn clear(&self) -> Result<u64, Error> {
        let clear = || {
            let (ledger, mut stock) = (self.ledger()?, self.take_stock()?);
            let before = stock.bytes;
            stock.evict_to(0);
            for folder in entries(&self.root.join("pieces"))? {
                let bytes = folder.metadata()?.blocks() * 512;
                stock.bytes =
                    stock.bytes.saturating_sub(fs::remove_dir(folder.path()).map_or(0, |()| bytes));
            }
            ledger.leave_note(&stock.bytes.to_string())?;
            Ok(before - stock.bytes)
        };
        clear().map_err(|error| Error::local("clear", self.path().display(), error))
    }
}
