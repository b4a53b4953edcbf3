//! One range on its way, and the memory that all of them hold.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use bytes::Bytes;

use super::Shared;
use crate::error::Cause;
use crate::{Error, Piece};

/// The window starts this small and grows with use, so that a look at one batch fetches little.
const FIRST_WINDOW: u64 = 16 << 20;
/// A range of this many pieces is not held in memory for the one or two that are due soon.
const MANY_PIECES: usize = 4;

pub(super) struct Window {
    limit: u64,
    held: AtomicU64,
    used: AtomicU64,
    planner: OnceLock<Thread>,
}

impl Window {
    pub fn new(limit: u64) -> Self {
        Self { limit, held: AtomicU64::new(0), used: AtomicU64::new(0), planner: OnceLock::new() }
    }

    pub fn has_room(&self) -> bool {
        self.held.load(Relaxed) < self.limit.min(FIRST_WINDOW + self.used.load(Relaxed))
    }

    pub fn is_over_limit(&self) -> bool {
        self.held.load(Relaxed) >= self.limit
    }

    pub fn set_planner(&self) {
        self.planner.get_or_init(std::thread::current);
    }

    pub fn wake_planner(&self) {
        self.planner.get().map(Thread::unpark);
    }
}

pub(super) struct Request {
    object: u32,
    range: Range<u64>,
    /// None if it was abandoned, or if its readers are to look in the cache.
    outcome: OnceLock<Option<Result<Bytes, Error>>>,
    window: Arc<Window>,
}

/// Frees the waiting readers however the task ends.
struct Abandon(Arc<Request>);

impl Drop for Abandon {
    fn drop(&mut self) {
        self.0.outcome.get_or_init(|| None);
    }
}

impl Request {
    /// Fetches the range that covers `pieces`, which are of one object, and caches those to keep.
    pub fn start(shared: &Arc<Shared>, pieces: Vec<Piece>) -> Arc<Self> {
        let start = pieces.iter().map(|piece| piece.offset).min().unwrap_or(0);
        let end = pieces.iter().map(|piece| piece.range().end).max().unwrap_or(0);
        shared.window.held.fetch_add(end - start, Relaxed);
        let (outcome, window) = (OnceLock::new(), shared.window.clone());
        let request =
            Arc::new(Self { object: pieces[0].object, range: start..end, outcome, window });
        let (shared, task) = (shared.clone(), Abandon(request.clone()));
        crate::process::runtime().spawn(async move {
            let outcome = shared.stop.unless_set(task.0.fetch(&shared, pieces)).await;
            task.0.outcome.get_or_init(|| outcome.and_then(Result::transpose));
            drop(task);
        });
        request
    }

    async fn fetch(&self, shared: &Shared, mut pieces: Vec<Piece>) -> Result<Option<Bytes>, Error> {
        let object = shared.source.catalog.object(self.object)?;
        let bytes = shared.limiter.run(Box::pin(object.fetch(self.range.clone()))).await;
        let bytes = bytes.map_err(|cause: Cause| cause.of("read", &object.location))?;
        shared.source.fetched.fetch_add(bytes.len() as u64, Relaxed);
        let is_many = pieces.len() >= MANY_PIECES && pieces.iter().all(|piece| piece.keep);
        pieces.retain(|piece| piece.keep);
        if let Some(cache) = shared.source.cache.clone().filter(|_| !pieces.is_empty()) {
            let (bytes, start, cell) =
                (bytes.clone(), self.range.start, shared.source.catalog.cell());
            // Before any reader gets it, so that a finished epoch is wholly in the cache.
            let insert = tokio::task::spawn_blocking(move || {
                let part = |it: &Piece| {
                    (it.offset, &bytes[(it.offset - start) as usize..][..it.len as usize])
                };
                cache.insert(object.key(), cell, &pieces.iter().map(part).collect::<Vec<_>>())
            });
            let is_cached = insert.await.unwrap_or(false);
            shared.cache_is_full.fetch_or(!is_cached, Relaxed);
            if is_cached && is_many {
                return Ok(None);
            }
        }
        Ok(Some(bytes))
    }

    pub fn is_done(&self) -> bool {
        self.outcome.get().is_some()
    }

    pub fn wait_for(&self, piece: Piece) -> Option<Result<Bytes, Error>> {
        let Range { start, end } = piece.range();
        if piece.object != self.object || start < self.range.start || end > self.range.end {
            return None;
        }
        let inside = (start - self.range.start) as usize..(end - self.range.start) as usize;
        self.outcome.wait().clone().map(|outcome| outcome.map(|bytes| bytes.slice(inside)))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let len = self.range.end - self.range.start;
        self.window.held.fetch_sub(len, Relaxed);
        self.window.used.fetch_add(len, Relaxed);
        if self.window.has_room() {
            self.window.wake_planner();
        }
    }
}
