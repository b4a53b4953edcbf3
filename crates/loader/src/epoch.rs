//! One pass over the dataset, seen from the consumer.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::buffer::Pool;
use crate::plan::Plan;
use crate::schedule::Schedule;
use crate::stats::{Stats, Stopwatch};
use crate::{Batch, Error, worker};

/// How long closing waits for threads. One that is stuck in a read or a callback ends by itself.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

/// "Most samples are bad" is judged from this many on, so one bad stretch does not end a long epoch.
const JUDGED_FROM: usize = 1000;
/// A rank's share of a small dataset says little about the whole.
const SMALLEST_SHARE: usize = 32;

/// What [`Epoch::next`] found.
pub enum Next {
    /// The next batch. It has no rows if all of them were skipped.
    Batch(Batch),
    /// It is not ready yet.
    Pending,
    /// The epoch is over, or has failed or been closed.
    End,
}

/// The batches of one epoch, in order. Dropping it stops its threads.
pub struct Epoch {
    plan: Arc<Plan>,
    running: Option<Running>,
    taken: usize,
    failed: usize,
}

impl Epoch {
    pub(crate) fn start(plan: Plan, pool: Arc<Pool>) -> Result<Self, Error> {
        let plan = Arc::new(plan);
        let running = Some(Running::start(Schedule::new(plan.clone(), pool, 0))?);
        Ok(Self { plan, running, taken: 0, failed: 0 })
    }

    /// The samples that all ranks together have had once the latest batch is handed out.
    pub fn handed_out(&self) -> u64 {
        self.plan.job.course.handed_out(&self.plan.deal, self.taken)
    }

    /// Waits up to `patience` for the next batch. An error comes in its batch's turn, and ends the
    /// epoch. In a forked child, the epoch goes on from the same batch on new threads.
    pub fn next(&mut self, patience: Duration) -> Result<Next, Error> {
        let is_over = self.taken == self.plan.batches;
        let Some(running) = self.running.as_mut().filter(|_| !is_over) else {
            return Ok(Next::End);
        };
        if !running.schedule.pool.is_of_this_process() {
            let schedule = Schedule::new(self.plan.clone(), Pool::new(), self.taken);
            *running = Running::start(schedule)?;
        }
        let mut stopwatch = Stopwatch::start();
        let batch = running.schedule.take(patience);
        self.plan.job.counters.add(Stats { wait_time: stopwatch.lap(), ..Stats::default() });
        let Some(batch) = batch else { return Ok(Next::Pending) };
        let batch = batch.and_then(|batch| self.count(batch));
        if batch.is_err() {
            self.taken = self.plan.batches;
        }
        batch.map(Next::Batch)
    }

    fn count(&mut self, batch: Batch) -> Result<Batch, Error> {
        self.taken += 1;
        self.failed += batch.skipped.len();
        let positions = self.plan.slots;
        let (failed, tried) =
            (self.failed, positions.min(self.taken * self.plan.job.course.batch_size.get()));
        let (len, ranks) =
            (self.plan.job.course.sampling.len as usize, self.plan.job.course.split.ranks());
        // Not what is left after a resume, of which one bad sample may be most.
        let share = (len / ranks).max(len.min(SMALLEST_SHARE));
        if let Some(last) = batch.skipped.last()
            && 2 * failed > tried.max(JUDGED_FROM.min(share))
        {
            return Err(Error::MostlyBad { failed, tried, last: last.clone() });
        }
        self.plan.job.counters.add(Stats {
            samples: batch.origins.len() as u64,
            batches: u64::from(!batch.origins.is_empty()),
            skipped: batch.skipped.len() as u64,
            ..Stats::default()
        });
        Ok(batch)
    }

    /// Stops the threads and frees the batches made ahead. It waits for callbacks in progress, so
    /// the caller must not hold a lock that they need.
    pub fn close(&mut self) {
        self.running = None;
    }
}

struct Running {
    schedule: Arc<Schedule>,
    threads: Vec<JoinHandle<()>>,
}

impl Running {
    fn start(schedule: Schedule) -> Result<Self, Error> {
        let count = schedule.plan.job.threads.min(schedule.plan.slots);
        let mut running = Self { schedule: Arc::new(schedule), threads: Vec::new() };
        for _ in 0..count {
            let schedule = running.schedule.clone();
            running.schedule.thread_starts();
            // Callbacks expect the stack that a Python thread has.
            let thread = std::thread::Builder::new().name("forebay".into()).stack_size(8 << 20);
            let thread = thread.spawn(move || {
                worker::work(&schedule);
                schedule.thread_ends();
            });
            let thread = thread.inspect_err(|_| running.schedule.thread_ends());
            running.threads.push(thread.map_err(Error::Thread)?);
        }
        Ok(running)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.schedule.pool.is_of_this_process() {
            // The threads stayed in the parent, and may have been midway through changing this.
            std::mem::forget((self.schedule.clone(), std::mem::take(&mut self.threads)));
            return;
        }
        // A garbage collector can drop an epoch from within one of its own callbacks.
        let this_thread = std::thread::current().id();
        let is_own_thread = self.threads.iter().any(|thread| thread.thread().id() == this_thread);
        if self.schedule.stop(if is_own_thread { Duration::ZERO } else { STOP_PATIENCE }) {
            self.threads.drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}
