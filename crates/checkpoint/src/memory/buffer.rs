//! A file that holds one saved file, allocated up front and kept mapped.

use std::fs::{self, File};
use std::io;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use forebay_tiers::{Advice, HUGE_PAGE, Lock, Mapping, in_parallel};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

/// After so many failures the system is taken to have no huge pages to give.
const MOST_MISSES: usize = 8;

/// Its file is deleted when it is dropped.
pub struct Buffer {
    mapping: Mapping,
    pub(crate) path: PathBuf,
    pub(crate) is_on_disk: bool,
    /// The process that is to delete it, if any.
    pub(crate) owner: Option<u32>,
}

impl Buffer {
    /// Leaves room for a pickle that grows a little.
    pub(crate) fn capacity_for(size: usize) -> usize {
        let step = if size < 4 * HUGE_PAGE { 16 << 10 } else { HUGE_PAGE };
        (size + size / 512 + 1).next_multiple_of(step)
    }

    /// Gets every page of `file`, so that no write can raise SIGBUS.
    pub(crate) fn allocate(
        file: &File,
        path: PathBuf,
        is_on_disk: bool,
        threads: usize,
    ) -> io::Result<Self> {
        let mapping = Mapping::writable(file).inspect_err(|_| drop(fs::remove_file(&path)))?;
        let this = Self { mapping, path, is_on_disk, owner: Some(std::process::id()) };
        let reserve = |at: usize, len: usize| match fallocate(
            file,
            FallocateFlags::empty(),
            at as u64,
            len as u64,
        ) {
            Err(Errno::OPNOTSUPP) => Ok(()),
            outcome => outcome,
        };
        if is_on_disk {
            reserve(0, this.len())?;
        }
        let misses = AtomicUsize::new(if is_on_disk { MOST_MISSES } else { 0 });
        in_parallel(this.chunks(HUGE_PAGE).enumerate(), threads, |(number, pages)| {
            // Four times as fast as small pages. The kernel wants one page to start from.
            if pages.len() == HUGE_PAGE && misses.load(Relaxed) < MOST_MISSES {
                reserve(number * HUGE_PAGE, 1)?;
                misses.fetch_add(
                    usize::from(!Advice::Collapse.apply(pages).unwrap_or(false)),
                    Relaxed,
                );
            }
            match Advice::PopulateWrite.apply(pages) {
                Ok(true) => Ok(()),
                Ok(false) => Ok(reserve(number * HUGE_PAGE, pages.len())?),
                Err(_) => Err(io::Error::from(Errno::NOSPC)),
            }
        })?;
        Ok(this)
    }

    /// Whether it has room for `size` bytes, without wasting much.
    pub(crate) fn suits(&self, size: usize) -> bool {
        (size..=Self::capacity_for(2 * size)).contains(&self.len())
    }

    /// False while somebody reads it, or once it has been deleted.
    pub(crate) fn is_reusable(&self) -> bool {
        Lock::is_free(&self.path)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.mapping
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.mapping
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.owner == Some(std::process::id()) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
