//! Locks between processes. The kernel frees them when their holder dies.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use forebay_tiers::Existing;

use super::{Cache, Key};
use crate::Stop;

/// The sole right to do one job on this node, and a short note for whoever has it next.
pub struct Turn(File);

impl Turn {
    /// What the last holder wrote.
    pub fn note(&self) -> String {
        let mut note = String::new();
        let _ = (&self.0).read_to_string(&mut note);
        note.trim_end().into()
    }

    /// Replaces the note, in one write of a fixed length so that a crash cannot tear it.
    pub fn leave_note(&self, note: &str) -> io::Result<()> {
        self.0.write_all_at(format!("{note:127}\n").as_bytes(), 0)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Closing would not be enough while a forked child has the descriptor too.
        let _ = self.0.unlock();
    }
}

impl Cache {
    /// Waits for the turn to do the job named `key`. None if it is stopped, or the cache is broken.
    pub fn turn(&self, key: Key, stop: &Stop) -> Option<Turn> {
        self.wait_for(&self.books.join(format!("turns/{key}")), || stop.is_set()).ok()
    }

    pub(super) fn wait_for(&self, path: &Path, gives_up: impl Fn() -> bool) -> io::Result<Turn> {
        let file = self.books_place.open(path, Existing::Keep)?;
        let mut pause = Duration::from_micros(100);
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Turn(file)),
                Err(TryLockError::WouldBlock) if !gives_up() => std::thread::sleep(pause),
                Err(error) => return Err(error.into()),
            }
            pause = Duration::from_millis(20).min(2 * pause);
        }
    }
}

/// Whether a running process has the file in use.
pub(super) fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}
