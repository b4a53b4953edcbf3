//! Deals an epoch's slots to threads, and its batches to the consumer in order.
//!
//! Waking a thread costs as much as loading several thumbnails. So threads claim slots in
//! runs, the window holds more batches when they are small, and idle threads are woken only once
//! a good part of it is free.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use forebay_dataset::Feed;
use forebay_store::Stop;

use crate::assembly::Assembly;
use crate::buffer::Pool;
use crate::plan::Plan;
use crate::{Batch, Error, Item, Job, Output};

const MIN_DEPTH: usize = 3;
/// So that one slow sample does not idle the other threads.
const MIN_SAMPLES_PER_THREAD: usize = 8;
/// The window of small batches grows up to these limits, which keep it within the last-level cache.
const SMALL_WINDOW_BYTES: usize = 8 << 20;
const SMALL_WINDOW_SAMPLES: usize = 2048;
/// The batches that a training loop holds: its current one, and the one before while it waits.
const HELD_BY_CONSUMER: usize = 2;

/// Consecutive places of one batch.
pub(crate) struct Part {
    pub batch: usize,
    pub places: Range<usize>,
    pub assembly: Arc<Assembly>,
}

enum Pending {
    Open(Arc<Assembly>),
    Done(Result<Batch, Error>),
}

#[derive(Default)]
struct State {
    next_slot: usize,
    /// The batch that the consumer takes next, which `pending` starts with.
    next_batch: usize,
    pending: VecDeque<Pending>,
    depth: usize,
    largest_batch_bytes: usize,
    /// The part of that which comes from the pool.
    largest_buffers: usize,
    running_threads: usize,
    idle_threads: usize,
    consumer_waits: bool,
}

pub(crate) struct Schedule {
    pub plan: Arc<Plan>,
    pub pool: Arc<Pool>,
    /// One for each source.
    pub feeds: Vec<Feed>,
    reads: Stop,
    state: Mutex<State>,
    stopped: AtomicBool,
    for_threads: Condvar,
    for_consumer: Condvar,
}

impl Schedule {
    pub fn new(plan: Arc<Plan>, pool: Arc<Pool>, first_batch: usize) -> Self {
        let next_slot = plan.slots.min(first_batch * plan.job.course.batch_size.get());
        let state = Mutex::new(State { next_slot, next_batch: first_batch, ..State::default() });
        let (stopped, for_threads, for_consumer, reads) = Default::default();
        let sources = 0..plan.job.sources.datasets().len();
        let feeds = sources.map(|source| plan.feed(source, next_slot, &reads)).collect();
        let schedule = Self { plan, pool, feeds, reads, state, stopped, for_threads, for_consumer };
        schedule.set_depth(&mut schedule.state());
        schedule
    }

    fn set_depth(&self, state: &mut State) {
        let Job { course, options, threads, .. } = &*self.plan.job;
        let for_threads = (threads * MIN_SAMPLES_PER_THREAD).div_ceil(course.batch_size.get());
        let for_small = SMALL_WINDOW_BYTES.checked_div(state.largest_batch_bytes).unwrap_or(0);
        let for_small = for_small.min(SMALL_WINDOW_SAMPLES / course.batch_size);
        state.depth =
            options.prefetch.map_or(MIN_DEPTH.max(for_threads).max(for_small), usize::from);
        // Images of differing sizes take up to twice their bytes.
        let batches = state.depth.saturating_add(HELD_BY_CONSUMER);
        if state.largest_buffers > 0 {
            self.pool.keep(batches.saturating_mul(state.largest_buffers).saturating_mul(2));
        }
    }

    /// Waits for room in the window and claims up to `most` slots. None means the end.
    pub fn claim(&self, most: usize, parts: &mut Vec<Part>) -> Option<()> {
        let (batch_size, slots) = (self.plan.job.course.batch_size.get(), self.plan.slots);
        let mut state = self.state();
        let room = loop {
            if self.is_stopped() || state.next_slot == slots {
                return None;
            }
            let end = state.next_batch.saturating_add(state.depth).saturating_mul(batch_size);
            if let room @ 1.. = end.min(slots).saturating_sub(state.next_slot) {
                break room;
            }
            state.idle_threads += 1;
            state = self.for_threads.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.idle_threads -= 1;
        };
        let mut wanted = most.min(room.div_ceil(self.plan.job.threads));
        while wanted > 0 {
            let (batch, first) = (state.next_slot / batch_size, state.next_slot % batch_size);
            if first == 0 {
                let len = self.plan.deal.own_len(batch);
                let assembly = Assembly::new(len, batch_size.min(slots), self.pool.clone());
                state.pending.push_back(Pending::Open(Arc::new(assembly)));
            }
            let Some(Pending::Open(assembly)) = state.pending.back() else {
                unreachable!("a batch with unclaimed places is the last, and open");
            };
            let places = first..assembly.len.min(first + wanted);
            parts.push(Part { batch, places: places.clone(), assembly: assembly.clone() });
            // A batch that has lent samples to the last one leaves some slots unused.
            let next = if places.end == assembly.len {
                slots.min((batch + 1) * batch_size)
            } else {
                state.next_slot + places.len()
            };
            wanted = wanted.saturating_sub(next - state.next_slot);
            state.next_slot = next;
        }
        Some(())
    }

    /// Hands finished batches over, by number.
    pub fn publish(&self, finished: impl Iterator<Item = (usize, Result<Batch, Error>)>) {
        let mut state = self.state();
        let depth = state.depth;
        for (number, batch) in finished {
            let (buffers, bytes) = batch.as_ref().map_or((0, 0), memory_of);
            if bytes > state.largest_batch_bytes || buffers > state.largest_buffers {
                state.largest_batch_bytes = bytes.max(state.largest_batch_bytes);
                state.largest_buffers = buffers.max(state.largest_buffers);
                self.set_depth(&mut state);
            }
            let at = number - state.next_batch;
            state.pending[at] = Pending::Done(batch);
        }
        let wakes_threads = state.depth > depth && state.idle_threads > 0;
        let wakes_consumer = matches!(state.pending.front(), Some(Pending::Done(_)))
            && std::mem::take(&mut state.consumer_waits);
        drop(state);
        if wakes_threads {
            self.for_threads.notify_all();
        }
        if wakes_consumer {
            self.for_consumer.notify_one();
        }
    }

    /// The next batch, if it is ready within `patience`.
    pub fn take(&self, patience: Duration) -> Option<Result<Batch, Error>> {
        let is_missing = |state: &mut State| {
            state.consumer_waits = !matches!(state.pending.front(), Some(Pending::Done(_)));
            state.consumer_waits
        };
        let mut state = self.state();
        if is_missing(&mut state) && !patience.is_zero() {
            let waited = self.for_consumer.wait_timeout_while(state, patience, is_missing);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.consumer_waits = false;
        let Pending::Done(batch) =
            state.pending.pop_front_if(|it| matches!(it, Pending::Done(_)))?
        else {
            return None;
        };
        state.next_batch += 1;
        let free = state.depth.saturating_sub(state.pending.len());
        let wakes_threads = state.idle_threads > 0 && free >= state.depth.div_ceil(4);
        drop(state);
        if wakes_threads {
            self.for_threads.notify_all();
        }
        Some(batch)
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    pub fn thread_starts(&self) {
        self.state().running_threads += 1;
    }

    pub fn thread_ends(&self) {
        self.state().running_threads -= 1;
        if self.is_stopped() {
            self.for_consumer.notify_one();
        }
    }

    /// Tells the threads to stop after their current sample. True if they have within `patience`.
    pub fn stop(&self, patience: Duration) -> bool {
        let state = self.state();
        self.stopped.store(true, Relaxed);
        self.reads.set();
        self.for_threads.notify_all();
        let waited =
            self.for_consumer.wait_timeout_while(state, patience, |s| s.running_threads > 0);
        waited.unwrap_or_else(PoisonError::into_inner).0.running_threads == 0
    }

    fn state(&self) -> MutexGuard<'_, State> {
        forebay_tiers::lock(&self.state)
    }
}

/// The bytes of its buffers, and of all that it holds.
fn memory_of(batch: &Batch) -> (usize, usize) {
    let stored = batch.stored.iter().flatten().flatten();
    let masks = batch.targets.iter().filter_map(|target| target.masks.as_ref());
    let others = stored.chain(masks).map(Vec::len).sum::<usize>() + size_of_val(&batch.origins[..]);
    let (mut buffers, mut is_known) = (0, true);
    for output in &batch.outputs {
        match output {
            Output::Stacked(stack) => buffers += stack.bytes().len(),
            Output::Each(items) => items.iter().for_each(|item| match item {
                Item::Native(stack) => buffers += stack.bytes().len(),
                Item::Foreign(_) => is_known = false,
            }),
        }
    }
    // What a callback has made is taken to be large.
    (buffers, if is_known { buffers + others } else { usize::MAX })
}
