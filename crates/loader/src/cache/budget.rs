//! How much memory decoded caches may take.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use forebay_tiers::Memory;

/// What this process's caches have been promised, so that a training and a validation loader share.
static RESERVED: AtomicUsize = AtomicUsize::new(0);

/// This rank's part of the memory of the machine, or of its cgroup if that is less.
pub(super) struct RankMemory {
    total: usize,
    free: usize,
}

impl RankMemory {
    pub fn measure(local_ranks: usize) -> Self {
        let Memory { total, free } = Memory::measure(0);
        Self { total: total as usize / local_ranks, free: free as usize / local_ranks }
    }

    /// What a cache may take unasked: all caches together a quarter, and half of what is free.
    pub fn automatic_share(&self) -> usize {
        (self.total / 4).saturating_sub(RESERVED.load(Relaxed)).min(self.free / 2)
    }

    /// What a cache may take when the user insists.
    pub fn utmost_share(&self) -> usize {
        (self.total / 10 * 9).saturating_sub(RESERVED.load(Relaxed)).min(self.free / 10 * 9)
    }
}

/// Counts against the share until it is dropped.
pub(super) struct Reservation(usize);

impl Reservation {
    pub fn new(bytes: usize) -> Self {
        RESERVED.fetch_add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.fetch_sub(self.0, Relaxed);
    }
}
