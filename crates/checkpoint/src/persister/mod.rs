//! The process that moves one rank's saves from memory to storage, and outlives its trainer.

mod attempt;

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use attempt::{Progress, Worker};
use forebay_store::Kind;
use forebay_tiers::Config;

use crate::error::{Error, Local, Result};
use crate::memory::{Job, Session, Status, Trouble, Work};
use crate::{Launcher, Run};

const BUSY_TICK: Duration = Duration::from_millis(2);
const IDLE_TICK: Duration = Duration::from_millis(20);
const LISTEN_EVERY: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A failure other than an outage is an error once it has lasted this long.
const HICCUP: Duration = Duration::from_millis(300);
/// Saves that no persister could deliver wait this long for a job that can.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

struct Persister {
    session: Session,
    worker: Worker,
    status: Status,
    /// Whether the trainer was dead before this process began. It then has some other job's
    /// credentials and mounts, so what it finds in the store proves nothing.
    is_adopted: bool,
    gone_since: Option<Instant>,
    failing_since: Option<Instant>,
    next_attempt: Instant,
    answered: u64,
    /// The job that another rank has asked for, and when that was last looked up.
    awaited: u64,
    last_listened: Instant,
}

/// Serves the session in `folder` until its trainer is gone and its memory is freed.
pub fn persist(folder: &Path) -> std::result::Result<(), Error> {
    let is_ending = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGTERM, is_ending.clone())
        .at("serve", folder)?;
    let session = Session { folder: folder.into() };
    // Others hold the lock for a moment when they look for a persister.
    let try_lock = |_| session.persister_lock().ok().flatten().ok_or_else(|| sleep(BUSY_TICK)).ok();
    let (Some(_lock), Some(setup)) = ((0..100).find_map(try_lock), session.setup()) else {
        return Ok(());
    };
    let config = Config::load().map_err(|error| Error::Failed(error.to_string()))?;
    let run = Run::open(&setup.url, setup.layout, config, Launcher::default(), 2)?;
    let (spill, mut spill_hold) = (setup.spill.clone(), None);
    let mut persister = Persister {
        status: session.status(),
        is_adopted: !session.is_trainer_alive(),
        worker: Worker::new(run, setup, session.clone()),
        session,
        gone_since: None,
        failing_since: None,
        next_attempt: Instant::now(),
        answered: 0,
        awaited: 0,
        last_listened: Instant::now(),
    };
    while let Some(pause) = persister.tick(is_ending.load(Relaxed))? {
        spill_hold =
            spill_hold.or_else(|| File::open(&spill).ok().filter(|it| it.lock_shared().is_ok()));
        sleep(pause);
    }
    Ok(())
}

impl Persister {
    /// Returns the pause until the next one; none to end.
    fn tick(&mut self, is_ending: bool) -> Result<Option<Duration>> {
        // Before the jobs are listed, so that none is missed.
        let is_gone = !self.session.is_trainer_alive();
        let (jobs, requests) = (self.session.jobs(), self.session.requests());
        if !self.session.folder.exists() {
            return Ok(None);
        }
        if is_gone && self.gone_since.is_none() {
            self.gone_since = Some(Instant::now());
            let is_unused = |path: &_| !jobs.iter().any(|job| job.buffers.contains(path));
            self.session.buffers().filter(is_unused).for_each(|it| drop(fs::remove_file(it)));
            self.update(|status| status.is_trainer_gone = true)?;
        }
        let gone_for = self.gone_since.map(|since| since.elapsed());
        let times = self.worker.run.times;
        let owed: Vec<_> = jobs.iter().filter(|job| job.is_owed(&self.status)).collect();
        let Some(&job) = owed.first() else {
            let is_useless = || is_ending || self.session.is_released() || jobs.is_empty();
            let is_over = gone_for.is_some_and(|it| it >= times.grace || is_useless());
            return Ok(if is_over { self.end() } else { Some(IDLE_TICK) });
        };
        let is_due = |job: &&Job| {
            job.due <= SystemTime::now() || job.save.id.sequence <= requests.hurry_up_to
        };
        if !(is_gone || is_ending || owed.iter().any(is_due) || self.is_awaited(job)) {
            return Ok(Some(IDLE_TICK));
        } else if Instant::now() < self.next_attempt && requests.attempt == self.answered {
            return Ok(Some(BUSY_TICK.max(IDLE_TICK.min(self.next_attempt - Instant::now()))));
        }
        if std::mem::replace(&mut self.answered, requests.attempt) != requests.attempt {
            self.worker.start_over();
        }
        let (before, started) = (self.status.clone(), Instant::now());
        match self.worker.attempt(job, &mut self.status, is_gone) {
            Ok(Progress::Unknown) if self.may_be_mistaken() => return Ok(None),
            Ok(Progress::Unknown) => {
                self.settle(job, Some(format!("{} was deleted", self.worker.run.url)));
            }
            Ok(Progress::Ended(failure)) => self.settle(job, failure),
            Ok(Progress::Waiting { pause, overdue }) => {
                (self.next_attempt, self.failing_since) = (Instant::now() + pause, None);
                // No error unless the trainer waits: with overlap, a part comes at the next step.
                self.status.trouble = overdue.map(|cause| Trouble {
                    cause: format!("{} is not durable: {cause}", self.worker.name(job)),
                    attempt: self.answered,
                    is_lasting: job.save.id.sequence <= requests.hurry_up_to,
                });
            }
            Err(error) => {
                let failing_for = self.failing_since.get_or_insert(started).elapsed();
                let is_outage = matches!(&error, Error::Store(it) if it.kind == Kind::Unavailable);
                let is_lasting = failing_for >= if is_outage { times.outage } else { HICCUP };
                let cause = format!("{} is not durable: {error}", self.worker.name(job));
                self.status.trouble = Some(Trouble { cause, attempt: self.answered, is_lasting });
                self.next_attempt = Instant::now() + failing_for.clamp(FIRST_PAUSE, LONGEST_PAUSE);
                if is_lasting && gone_for.is_some_and(|it| self.is_adopted || it >= times.grace) {
                    return Ok((self.session.age() > LONGEST_WAIT).then(|| self.end()).flatten());
                }
            }
        }
        if self.status != before && self.gone_since.is_none_or(|_| self.status.trouble.is_none()) {
            self.session.set_status(&self.status)?;
        }
        Ok(Some(Duration::ZERO))
    }

    fn is_awaited(&mut self, job: &Job) -> bool {
        if self.awaited < job.save.id.sequence && self.last_listened.elapsed() > LISTEN_EVERY {
            self.last_listened = Instant::now();
            self.awaited = if self.worker.is_awaited(job) { job.save.id.sequence } else { 0 };
        }
        self.awaited == job.save.id.sequence
    }

    fn may_be_mistaken(&self) -> bool {
        self.is_adopted && !self.session.is_released() && self.session.age() < LONGEST_WAIT
    }

    fn settle(&mut self, job: &Job, failure: Option<String>) {
        let sequence = job.save.id.sequence;
        (self.status.settled, self.status.trouble, self.failing_since) = (sequence, None, None);
        match failure {
            None if job.work == Work::Persist => {
                self.status.durable = Some((sequence, job.save.tag.clone()));
            }
            Some(cause) if job.work == Work::Persist => {
                let cause = format!("{} was not saved: {cause}", self.worker.name(job));
                self.status.failures.push((sequence, cause));
            }
            _ => {}
        }
    }

    /// Writes only what changes, as the session's age counts from the last write.
    fn update(&mut self, change: impl FnOnce(&mut Status)) -> Result<()> {
        let before = self.status.clone();
        change(&mut self.status);
        if self.status == before { Ok(()) } else { self.session.set_status(&self.status) }
    }

    fn end(&self) -> Option<Duration> {
        self.session.remove();
        None
    }
}
