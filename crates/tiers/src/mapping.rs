//! Memory maps that start at a huge page's boundary, so that huge pages can back them.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::AsRawFd;

use libc::{MAP_ANON, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_NONE, PROT_READ, PROT_WRITE};

/// The size of a huge page on x86-64, and on Arm with the usual small pages.
pub const HUGE_PAGE: usize = 2 << 20;

/// Mapped bytes, which a forked child does not inherit.
pub struct Mapping {
    /// Holds `start..start + len`, and some slack.
    reserved: (usize, usize),
    start: usize,
    len: usize,
    process: u32,
}

/// Linux's hints, by their numbers. None changes what the memory holds.
#[derive(Clone, Copy)]
pub enum Advice {
    /// Leaves the pages out of a forked child.
    DontFork = 10,
    /// Uses huge pages for what is touched from now on.
    HugePages = 14,
    /// Maps the pages now, with an error where reading them would raise SIGBUS.
    PopulateRead = 22,
    /// The same for writing.
    PopulateWrite = 23,
    /// Makes huge pages at once, in tmpfs too, whatever the system's setting.
    Collapse = 25,
}

impl Advice {
    /// Applies to every page that `bytes` touches. Tells whether the kernel knows this hint.
    pub fn apply(self, bytes: &[u8]) -> io::Result<bool> {
        if !cfg!(target_os = "linux") || bytes.is_empty() {
            return Ok(false);
        }
        let before = bytes.as_ptr() as usize % rustix::param::page_size();
        let start = bytes.as_ptr().wrapping_sub(before).cast_mut().cast();
        // SAFETY: the pages are mapped, and these hints leave their content alone.
        match unsafe { libc::madvise(start, before + bytes.len(), self as i32) } {
            0 => Ok(true),
            _ => match io::Error::last_os_error() {
                error if error.raw_os_error() == Some(libc::EINVAL) => Ok(false),
                error => Err(error),
            },
        }
    }
}

impl Mapping {
    /// Zeroes of this process's own.
    pub fn anonymous(len: usize) -> io::Result<Self> {
        let mapping = Self::new(len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1)?;
        Advice::HugePages.apply(&mapping)?;
        Ok(mapping)
    }

    /// The whole of a file that only this process writes.
    pub fn writable(file: &File) -> io::Result<Self> {
        let len = file.metadata()?.len() as usize;
        Self::new(len, PROT_READ | PROT_WRITE, MAP_SHARED, file.as_raw_fd())
    }

    /// The whole of a file that is replaced but never rewritten. A lock on it lasts as long.
    pub fn of_file(file: File) -> io::Result<bytes::Bytes> {
        let len = file.metadata()?.len() as usize;
        let mapping = Self::new(len, PROT_READ, MAP_PRIVATE, file.as_raw_fd())?;
        // Also makes the kernel read ahead in large pieces.
        Advice::HugePages.apply(&mapping)?;
        Ok(bytes::Bytes::from_owner(mapping))
    }

    fn new(len: usize, access: i32, flags: i32, file: i32) -> io::Result<Self> {
        let map = |at: usize, len, access, flags, file| {
            // SAFETY: the kernel picks the place, or else it lies within our own reservation.
            match unsafe { libc::mmap(at as _, len, access, flags, file, 0) } {
                libc::MAP_FAILED => Err(io::Error::last_os_error()),
                start => Ok(start as usize),
            }
        };
        let room = len + HUGE_PAGE;
        let reserved = map(0, room, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1)?;
        let start = reserved.next_multiple_of(HUGE_PAGE);
        let mapping = Self { reserved: (reserved, room), start, len, process: std::process::id() };
        if len > 0 {
            map(start, len, access, flags | MAP_FIXED, file)?;
        }
        Advice::DontFork.apply(&mapping)?;
        Ok(mapping)
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range stays mapped until `drop`, and nobody else writes it.
        unsafe { std::slice::from_raw_parts(self.start as _, self.len) }
    }
}

impl DerefMut for Mapping {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above; and a read-only mapping is only ever handed out as `Bytes`.
        unsafe { std::slice::from_raw_parts_mut(self.start as _, self.len) }
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // In a forked child something else may lie there by now.
        if self.process == std::process::id() {
            // SAFETY: the reservation is ours, and no borrow of it is left.
            unsafe { libc::munmap(self.reserved.0 as _, self.reserved.1) };
        }
    }
}
