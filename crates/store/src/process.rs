//! State that a forked child must not inherit.

use std::io;
use std::sync::{Mutex, MutexGuard};

use forebay_tiers::lock;
use once_cell::race::OnceBox;
use tokio::runtime::Runtime;

/// A value that each process makes for itself. A child leaves its parent's alone, since that may
/// hold locks of threads that are gone, and sockets that the parent still uses.
pub struct PerProcess<T>(OnceBox<Generation<T>>);

struct Generation<T> {
    process: u32,
    value: T,
    next: PerProcess<T>,
}

impl<T> PerProcess<T> {
    /// One that holds nothing yet.
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// This process's value. Threads that race may each `make` one, of which one is kept.
    pub fn get_or(&self, make: impl FnOnce() -> T) -> &T {
        let process = std::process::id();
        match self.0.get() {
            Some(last) if last.process == process && last.next.0.get().is_none() => &last.value,
            Some(earlier) => earlier.next.get_or(make),
            None => {
                let make = || Box::new(Generation { process, value: make(), next: Self::new() });
                &self.0.get_or_init(make).value
            }
        }
    }
}

impl<T: Default> PerProcess<Mutex<T>> {
    /// Locks this process's value.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        lock(self.get_or(Mutex::default))
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.0.get().is_some_and(|first| first.process != std::process::id()) {
            std::mem::forget(std::mem::take(&mut self.0));
        }
    }
}

/// Threads for one job; zero means one for each core. Rayon's global pool would be left without
/// threads in a forked child.
pub fn thread_pool(threads: usize) -> io::Result<rayon::ThreadPool> {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(io::Error::other)
}

pub(crate) fn runtime() -> &'static Runtime {
    static RUNTIME: PerProcess<Runtime> = PerProcess::new();
    static STARTING: PerProcess<Mutex<()>> = PerProcess::new();
    // One at a time, as a spare runtime cannot be dropped everywhere.
    let _turn = STARTING.lock();
    RUNTIME.get_or(|| {
        // A thread moves about a gigabyte a second, and decoding needs the cores more.
        let threads =
            std::thread::available_parallelism().map_or(1, usize::from).div_ceil(4).min(8);
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(threads).max_blocking_threads(64).thread_name("forebay-io");
        builder.enable_all().build().expect("the process can start threads")
    })
}
