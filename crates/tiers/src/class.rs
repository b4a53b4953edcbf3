//! Lifetime classes, and the one way in which Forebay opens a file for writing.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use serde::Deserialize;

/// How long written bytes live, which picks their device.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// Written once, read for weeks.
    Cache,
    /// Large, and replaced within hours.
    Checkpoint,
    /// Small, and synced often.
    Metadata,
    /// Gone within minutes.
    Scratch,
}

/// What opening does with a file that exists. One that does not is made.
#[derive(Clone, Copy)]
pub enum Existing {
    /// It is an error.
    Refuse,
    /// It is emptied.
    Replace,
    /// Its content stays.
    Keep,
    /// Writes go to its end. It cannot be read, so it may be a pipe.
    Append,
}

/// Linux's `F_SET_RW_HINT`.
pub const SET_LIFETIME_HINT: i32 = 1036;

impl Class {
    /// Opens a file to read and write, and tells the kernel how long its bytes will live.
    ///
    /// The path is one that the user has named, or lies in the class's [place](crate::Place).
    #[expect(clippy::disallowed_methods, reason = "this is what the lint sends everybody to")]
    pub fn open(self, path: &Path, existing: Existing) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true);
        match existing {
            Existing::Refuse => options.create_new(true),
            Existing::Replace => options.truncate(true),
            Existing::Keep => options.truncate(false),
            Existing::Append => options.read(false).append(true),
        };
        options.open(path).inspect(|file| self.hint(file))
    }

    /// Writes a whole file, neither atomically nor durably.
    pub fn write(self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.open(path, Existing::Replace)?.write_all(bytes)
    }

    /// Replaces a file atomically by way of `draft`, but not durably.
    pub fn replace(self, path: &Path, draft: &Path, bytes: &[u8]) -> io::Result<()> {
        self.write(draft, bytes).and_then(|()| std::fs::rename(draft, path))
    }

    /// Best effort: most file systems and devices ignore it.
    #[allow(unsafe_code)]
    fn hint(self, file: &File) {
        // RWH_WRITE_LIFE_SHORT, MEDIUM, LONG and EXTREME.
        let life: u64 = match self {
            Self::Scratch => 2,
            Self::Metadata => 3,
            Self::Checkpoint => 4,
            Self::Cache => 5,
        };
        if cfg!(target_os = "linux") {
            let file = std::os::fd::AsRawFd::as_raw_fd(file);
            // SAFETY: the descriptor is open, and the kernel only reads the eight bytes of `life`.
            unsafe { libc::fcntl(file, SET_LIFETIME_HINT, &raw const life) };
        }
    }
}
