//! Fetches pieces ahead of readers whose order is known.
//!
//! A planner thread walks the order, passes over what is cached, merges nearby pieces into
//! requests and starts those on the runtime. Fetched bytes go to the cache and stay in memory until
//! they are taken, which is what bounds the planner. It sleeps until a reader misses the cache, and
//! again after a long run of hits.
//!
//! Readers may take positions somewhat out of order, or pass over them. Whatever they do, `take`
//! either gives the right bytes or leaves the reader to get them itself.

mod limiter;
mod planner;
mod request;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use bytes::Bytes;
use forebay_tiers::lock;
use limiter::Limiter;
use request::{Request, Window};

use crate::{Error, Piece, Source, Stop};

/// The planner sleeps after this many hits in a row. It looks as far back when it wakes, for the
/// sake of readers that lag.
const HITS_BEFORE_SLEEP: usize = 4096;

/// A piece in an order.
#[derive(Clone, Copy)]
pub struct Planned {
    /// The piece.
    pub piece: Piece,
    /// Pieces whose ranks differ by at most one have nothing of value between them.
    pub rank: usize,
}

/// What will be read, position by position.
pub trait Order: Send + Sync {
    /// The positions.
    fn positions(&self) -> Range<usize>;

    /// What will be read at a position, if anything.
    fn piece(&self, position: usize) -> Option<Planned>;

    /// All pieces of the same object that start within `span`, if it pays to fetch them along with
    /// this one and keep them in the cache for later. Otherwise nothing.
    fn neighbours(&self, _of: Planned, _span: Range<u64>) -> Vec<Piece> {
        Vec::new()
    }
}

#[derive(Default)]
struct State {
    /// Every earlier position has been planned.
    cursor: usize,
    /// One past the furthest position that a reader has asked for.
    asked: usize,
    is_planning: bool,
    has_thread: bool,
    requests: BTreeMap<usize, Arc<Request>>,
}

struct Shared {
    source: Arc<Source>,
    order: Arc<dyn Order>,
    state: Mutex<State>,
    planned: Condvar,
    is_awake: AtomicBool,
    window: Arc<Window>,
    limiter: Limiter,
    /// Once the cache has refused something, neighbours would be fetched in vain.
    cache_is_full: AtomicBool,
    stop: Stop,
}

/// Dropping it ends its requests.
pub struct Prefetcher(Arc<Shared>);

impl Prefetcher {
    /// Holds about `memory` bytes at most, or one piece if that is larger.
    pub fn new(source: Arc<Source>, order: Arc<dyn Order>, memory: u64, stop: &Stop) -> Self {
        Self(Arc::new(Shared {
            state: Mutex::new(State { cursor: order.positions().start, ..State::default() }),
            source,
            order,
            planned: Condvar::new(),
            is_awake: AtomicBool::new(false),
            window: Arc::new(Window::new(memory)),
            limiter: Limiter::new(),
            cache_is_full: AtomicBool::new(false),
            stop: stop.child(),
        }))
    }

    pub(crate) fn is_awake(&self) -> bool {
        self.0.is_awake.load(Relaxed)
    }

    /// Waits for the piece at `position`. None if it was not fetched, as when it seemed cached.
    pub(crate) fn take(&self, position: usize, piece: Piece) -> Option<Result<Bytes, Error>> {
        let shared = &self.0;
        let mut state = lock(&shared.state);
        state.asked = state.asked.max(position + 1);
        if position >= state.cursor {
            if !std::mem::replace(&mut state.is_planning, true) {
                state.cursor = state.cursor.max(position.saturating_sub(HITS_BEFORE_SLEEP));
                shared.is_awake.store(true, Relaxed);
            }
            if !std::mem::replace(&mut state.has_thread, true) {
                let planner = planner::Planner::new(shared.clone());
                let thread = std::thread::Builder::new().name("forebay-plan".into());
                state.has_thread = thread.spawn(|| planner.run()).is_ok();
            }
            shared.window.wake_planner();
            let is_unplanned = |it: &mut State| it.has_thread && position >= it.cursor;
            state = shared
                .planned
                .wait_while(state, is_unplanned)
                .unwrap_or_else(PoisonError::into_inner);
        }
        let request = state.requests.remove(&position);
        shared.is_awake.store(state.is_planning || !state.requests.is_empty(), Relaxed);
        if state.is_planning && state.cursor.saturating_sub(state.asked) == planner::MOST_AHEAD / 2
        {
            shared.window.wake_planner();
        }
        drop(state);
        request?.wait_for(piece)
    }
}

impl Drop for Prefetcher {
    fn drop(&mut self) {
        self.0.stop.set();
        self.0.window.wake_planner();
    }
}
