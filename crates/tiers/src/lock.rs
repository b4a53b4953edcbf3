//! Locks between threads and between processes.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even if a holder has panicked, so that one failure does not cause others.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A lock between processes, which the kernel frees when its holder dies.
pub struct Lock(File);

impl Lock {
    /// Waits until nobody else holds `file`.
    pub fn wait_for(file: File) -> io::Result<Self> {
        file.lock().map(|()| Self(file))
    }

    /// None if somebody else holds `file`.
    pub fn take(file: File) -> io::Result<Option<Self>> {
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    /// Whether there is something at `path` that nobody holds just now.
    pub fn is_free(path: &Path) -> bool {
        File::open(path).and_then(Self::take).is_ok_and(|lock| lock.is_some())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing would not be enough while a forked child has the descriptor too.
        let _ = self.0.unlock();
    }
}
