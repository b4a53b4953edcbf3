//! The file operations that durability rests on, behind a trait so that tests can cut the power.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;

use crate::place::is_on_network;
use crate::{Class, Existing, Lock, Mapping};

/// Writes from this size on go past the page cache, in pieces of this size.
const DIRECT_PIECE: usize = 8 << 20;
const DIRECT_THREADS: usize = 4;
const DIRECT_ALIGNMENT: usize = 4096;

/// A file system. A crash may undo any change that was not synced.
pub trait Disk: Send + Sync {
    /// A file that has been written.
    type File;

    /// Makes a folder and those above it.
    fn create_folders(&self, path: &Path) -> io::Result<()>;
    /// Makes a new file.
    fn create(&self, path: &Path, bytes: &[u8]) -> io::Result<Self::File>;
    /// Gives a file a second name.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Replaces `to` atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Removes an empty folder.
    fn remove_folder(&self, path: &Path) -> io::Result<()>;
    /// Makes a file's content durable, but not its name.
    #[track_caller]
    fn sync(&self, file: Self::File) -> io::Result<()>;
    /// Makes the names in a folder durable.
    #[track_caller]
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
    /// The content of a file, which is only read as it is used.
    fn map(&self, path: &Path) -> io::Result<Bytes>;
    /// The names in a folder, and whether each is a folder.
    fn list(&self, path: &Path) -> io::Result<Vec<(OsString, bool)>>;
    /// Keeps other processes out until it is dropped. Some cluster file systems have no locks.
    fn lock(&self, path: &Path) -> Option<impl Sized>;
}

/// The real file systems, for files of one class.
pub struct System(pub Class);

impl Disk for System {
    type File = File;

    fn create_folders(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn create(&self, path: &Path, bytes: &[u8]) -> io::Result<File> {
        let mut file = self.0.open(path, Existing::Refuse)?;
        match write_directly(path, bytes)? {
            0 => file.write_all(bytes)?,
            done => file.write_all_at(&bytes[done..], done as u64)?,
        }
        Ok(file)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn sync(&self, file: File) -> io::Result<()> {
        file.sync_all()
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        use ErrorKind::*;
        match File::open(path).and_then(|folder| folder.sync_all()) {
            // A folder far above that is not ours, or a file system whose folders need no sync.
            Err(error) if matches!(error.kind(), PermissionDenied | InvalidInput | Unsupported) => {
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn map(&self, path: &Path) -> io::Result<Bytes> {
        let file = File::open(path)?;
        match file.metadata()?.is_dir() {
            true => Err(ErrorKind::IsADirectory.into()),
            false => Mapping::of_file(file),
        }
    }

    fn list(&self, path: &Path) -> io::Result<Vec<(OsString, bool)>> {
        let describe = |entry: fs::DirEntry| {
            let kind = entry.file_type()?;
            Ok((entry.file_name(), kind.is_dir() || kind.is_symlink() && entry.path().is_dir()))
        };
        fs::read_dir(path)?.map(|entry| describe(entry?)).collect()
    }

    fn lock(&self, path: &Path) -> Option<impl Sized> {
        self.0.open(path, Existing::Keep).and_then(Lock::wait_for).ok()
    }
}

/// Writes as much of a large file as it can without the page cache, which would cost a copy and
/// push out the job's data. Returns how much that was.
fn write_directly(path: &Path, bytes: &[u8]) -> io::Result<usize> {
    let is_aligned = (bytes.as_ptr() as usize).is_multiple_of(DIRECT_ALIGNMENT);
    if bytes.len() < DIRECT_PIECE || !is_aligned || is_on_network(path) {
        return Ok(0);
    }
    let Ok(file) = open_direct(path) else { return Ok(0) };
    // Writes that extend a file would take turns.
    let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes.len() as _);
    let whole = &bytes[..bytes.len() / DIRECT_ALIGNMENT * DIRECT_ALIGNMENT];
    let pieces = whole.chunks(DIRECT_PIECE).enumerate();
    let written = crate::in_parallel(pieces, DIRECT_THREADS, |(number, piece)| {
        file.write_all_at(piece, (number * DIRECT_PIECE) as u64)
    });
    match written {
        // The device's blocks are larger.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(0),
        written => written.map(|_| whole.len()),
    }
}

#[expect(clippy::disallowed_methods, reason = "the file is open already, and has its hint")]
fn open_direct(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(target_os = "linux")]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_DIRECT);
    options.write(true).open(path)
}
