//! Keeps the cache within its limit without a lock for each write.
//!
//! A process leases room from the ledger, some megabytes at a time, and writes only within its
//! lease. The ledger thus never falls below the truth. When it reaches the limit, a sweep counts
//! what is really there and evicts what no running job holds. If that frees nothing, new data is
//! simply not kept: under a shuffle, any fixed part hits as often as the best policy could, while
//! evicting the oldest would hit almost never.

use std::time::{Duration, Instant};
use std::{fs, io};

use tempfile::NamedTempFile;

use super::{Cache, Turn, held_file};
use crate::Error;

pub(super) const PAGE: u64 = 4096;
const LARGEST_LEASE: u64 = 64 << 20;
/// Set aside for the directories and locks, which are written without a lease.
const RESERVED: u64 = 300 * PAGE;
/// A process that is stopped while it has the ledger must not hang the others.
const LEDGER_PATIENCE: Duration = Duration::from_secs(30);
const SHORTEST_REST: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Lease {
    left: u64,
    /// Its length tells a sweep how much this process may still write.
    _file: Option<NamedTempFile>,
    /// After the cache was found full or broken, it is not tried again until then.
    rests_until: Option<Instant>,
    pub failure: Option<Error>,
}

impl Cache {
    /// The most bytes that it holds: as configured, or half of the room that the disk has for it.
    pub fn limit(&self) -> u64 {
        let used = || fs::read_to_string(self.books.join("ledger")).ok()?.trim().parse().ok();
        self.limit_given(used().unwrap_or(0))
    }

    pub(super) fn limit_given(&self, used: u64) -> u64 {
        let half = || (forebay_tiers::available_bytes(&self.place.path).unwrap_or(0) + used) / 2;
        self.place.limit.unwrap_or_else(half)
    }

    /// Whether `bytes` may be written.
    pub(super) fn reserve(&self, bytes: u64) -> bool {
        let mut lease = self.lease.lock();
        if lease.left < bytes {
            let start = Instant::now();
            if lease.rests_until.is_some_and(|until| start < until) {
                return false;
            }
            let renewed = self.renew(&mut lease, bytes);
            if !matches!(renewed, Ok(true)) {
                let failure =
                    |it| Error::local("keep the cache's books in", self.books.display(), it);
                lease.failure = renewed.err().map(failure).or(lease.failure.take());
                // Sweeps of a large cache are slow, and must stay a small part of the time.
                lease.rests_until = Some(Instant::now() + SHORTEST_REST.max(50 * start.elapsed()));
                return false;
            }
        }
        lease.left -= bytes;
        true
    }

    /// Gives the cache a rest if a write has failed, as on a full disk.
    pub(super) fn note_failure<T>(&self, outcome: io::Result<T>) -> Option<T> {
        let rest = |error| {
            let mut lease = self.lease.lock();
            (lease.left, lease.rests_until) = (0, Some(Instant::now() + SHORTEST_REST));
            lease.failure =
                Some(Error::local("write to the cache in", self.path().display(), error));
        };
        outcome.map_err(rest).ok()
    }

    pub(super) fn ledger(&self) -> io::Result<Turn> {
        let start = Instant::now();
        let gives_up = || start.elapsed() > LEDGER_PATIENCE;
        let ledger = self.wait_for(&self.books.join("ledger"), gives_up)?;
        let link = self.root.join("books");
        if *fs::read_link(&link).as_ref().unwrap_or(&self.root) != self.books {
            // The cache was deleted, or filled by a job with other books: these are out of date.
            ledger.leave_note("")?;
            let _ = fs::remove_file(&link);
            if self.books != self.root {
                self.place.create().and_then(|()| fs::create_dir_all(&self.root))?;
                std::os::unix::fs::symlink(&self.books, link)?;
            }
        }
        Ok(ledger)
    }

    /// False if the cache is at its limit.
    fn renew(&self, lease: &mut Lease, needed: u64) -> io::Result<bool> {
        let ledger = self.ledger()?;
        let room = |used| {
            let limit = self.limit_given(used);
            limit - RESERVED.min(limit / 4) - limit / 100
        };
        let used = match ledger.note().parse::<u64>() {
            Ok(used) if used + needed <= room(used) => used,
            _ => {
                let mut stock = self.take_stock()?;
                let room = room(stock.bytes);
                // Well below the limit, so that the next sweep is far off.
                if needed <= room && stock.bytes + needed > room - room / 20 {
                    stock.evict_to((room - room / 8).saturating_sub(needed));
                }
                ledger.leave_note(&stock.bytes.to_string())?;
                stock.bytes
            }
        };
        let free = room(used).saturating_sub(used);
        if free < needed {
            return Ok(false);
        }
        let granted = (room(used) / 64).min(LARGEST_LEASE).clamp(needed, free);
        ledger.leave_note(&(used + granted).to_string())?;
        let file = held_file(&self.books_place, &self.books.join("leases"))?;
        file.as_file().set_len(granted)?;
        (lease.left, lease._file, lease.rests_until) = (granted, Some(file), None);
        Ok(true)
    }
}
