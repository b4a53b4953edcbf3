//! Takes one job as far as it goes now.

use std::io::ErrorKind::NotADirectory;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use bytes::Bytes;
use forebay_store::{Kind, Stop};

use crate::Run;
use crate::archive::{Archive, Source};
use crate::error::{Error, Result};
use crate::manifest::{File, Save};
use crate::memory::{Job, Session, Setup, Status, Work};
use crate::site::{Layout, Outcome, Site};

const SHORTEST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_secs(2);
/// Ranks that are in step have long been done by then.
const FIRST_PULSE: Duration = Duration::from_millis(500);

pub(super) enum Progress {
    /// With the cause, if it has failed.
    Ended(Option<String>),
    /// For other ranks. It says what has not come once they have been silent for too long.
    Waiting { pause: Duration, overdue: Option<String> },
    /// The store does not know this job.
    Unknown,
}

pub(super) struct Worker {
    pub run: Run,
    setup: Setup,
    session: Session,
    waiting: Option<Waiting>,
    is_swept: bool,
}

struct Waiting {
    since: Instant,
    has_sent_pulse: bool,
    /// The last pulse, and when it was first seen.
    heard: (Option<Bytes>, Instant),
}

impl Worker {
    pub fn new(run: Run, setup: Setup, session: Session) -> Self {
        Self { run, setup, session, waiting: None, is_swept: false }
    }

    pub fn name(&self, job: &Job) -> String {
        match self.setup.layout {
            Layout::Steps => format!("step {}", job.save.tag),
            Layout::Plain => format!("checkpoint {}", job.save.tag),
        }
    }

    /// Whether another rank is waiting for this job.
    pub fn is_awaited(&self, job: &Job) -> bool {
        let pulse = || self.run.with_site(&Stop::default(), |site| site.pulse(job.save.id));
        job.save.ranks > 1 && pulse().is_ok_and(|pulse| pulse.is_some())
    }

    /// Gives the other ranks all their time anew.
    pub fn start_over(&mut self) {
        self.waiting = None;
    }

    /// An error means that it is to be tried again.
    pub fn attempt(&mut self, job: &Job, status: &mut Status, is_gone: bool) -> Result<Progress> {
        let run = self.run.clone();
        let progress =
            run.with_site(&Stop::default(), |site| self.work(site, job, status, is_gone));
        if !matches!(progress, Ok(Progress::Waiting { .. })) {
            self.start_over();
        }
        progress
    }

    fn work(
        &mut self,
        site: Site,
        job: &Job,
        status: &mut Status,
        is_gone: bool,
    ) -> Result<Progress> {
        let (claim, rank, save) = (self.setup.claim, self.setup.rank, &job.save);
        if self.waiting.is_none() && !site.knows(claim)? {
            return Ok(Progress::Unknown);
        }
        let progress = match &job.work {
            Work::Abandon(cause) => Err(Error::Failed(cause.clone())),
            Work::Remove => return Ok(self.remove(site, save, status)),
            Work::Persist | Work::Nothing => self.persist(site, save, status, is_gone),
        };
        let failure = match progress {
            // A file in the way of one step must not hold up the next.
            Err(Error::Store(it)) if it.kind != Kind::Local(NotADirectory) => return Err(it.into()),
            Err(error) => Some(error.to_string()),
            Ok(Progress::Ended(failure)) => failure,
            Ok(other) => return Ok(other),
        };
        match &failure {
            _ if save.ranks == 1 => {}
            _ if rank == 0 => {
                site.announce(
                    claim,
                    &Outcome { sequence: save.id.sequence, failure: failure.clone() },
                )?;
            }
            Some(cause) if status.stored != save.id.sequence => {
                // Rank 0 can find out by waiting, too.
                let _ = site.give_up(save, rank, cause);
            }
            _ => {}
        }
        status.is_taken_over |= site.is_taken_from(claim)?;
        self.is_swept &= failure.is_none();
        Ok(Progress::Ended(failure))
    }

    fn persist(
        &mut self,
        site: Site,
        save: &Save,
        status: &mut Status,
        is_gone: bool,
    ) -> Result<Progress> {
        if status.stored != save.id.sequence {
            let contents =
                save.files().map(|file| self.checked(save, file)).collect::<Result<_>>()?;
            self.with_pulses(site, save, || site.store(save, contents))?;
            status.stored = save.id.sequence;
            self.session.set_status(status)?;
        }
        if self.setup.rank == 0 {
            let missing = site.missing(save)?;
            // A published save, and one that a later has replaced, has no receipts any more.
            if missing.is_empty() || site.committed(&save.tag)?.is_some_and(|it| it.id >= save.id) {
                return self.conclude(site, save, status);
            }
            let awaited = format!("the parts of ranks {:?}", &missing[..missing.len().min(16)]);
            return self.wait(site, save, &awaited, is_gone);
        }
        match site.announced(self.setup.claim)?.filter(|it| it.sequence >= save.id.sequence) {
            Some(it) if it.sequence == save.id.sequence => Ok(Progress::Ended(it.failure)),
            Some(_) if site.committed(&save.tag)?.is_some_and(|it| it.id == save.id) => {
                Ok(Progress::Ended(None))
            }
            Some(_) => Err(Error::Failed("rank 0 has given it up".into())),
            None => self.wait(site, save, "rank 0's commit", is_gone),
        }
    }

    /// How long the other ranks may be silent.
    fn patience(&self, is_gone: bool) -> Duration {
        let times = self.run.times;
        times.rank_timeout.max(if is_gone { times.grace } else { times.outage })
    }

    fn wait(&mut self, site: Site, save: &Save, awaited: &str, is_gone: bool) -> Result<Progress> {
        let (patience, now) = (self.patience(is_gone), Instant::now());
        let waiting = self.waiting.get_or_insert(Waiting {
            since: now,
            has_sent_pulse: false,
            heard: (None, now),
        });
        let waited = waiting.since.elapsed();
        if waited >= FIRST_PULSE {
            match site.pulse(save.id)? {
                None if !std::mem::replace(&mut waiting.has_sent_pulse, true) => {
                    site.send_pulse(save.id)?
                }
                pulse if pulse != waiting.heard.0 => waiting.heard = (pulse, now),
                _ => {}
            }
        }
        let overdue = (waiting.heard.1.elapsed() > patience)
            .then(|| format!("{awaited} did not come in {} s", waited.as_secs()));
        match overdue {
            Some(cause) if is_gone => Err(Error::Failed(cause)),
            overdue => Ok(Progress::Waiting {
                pause: (waited / 8).clamp(SHORTEST_POLL, LONGEST_POLL),
                overdue,
            }),
        }
    }

    /// Keeps the other ranks patient for as long as `work` takes.
    fn with_pulses<T>(&self, site: Site, save: &Save, work: impl FnOnce() -> T) -> T {
        let period = self.patience(true).min(self.patience(false)) / 4;
        let (working, ended) = channel::<()>();
        std::thread::scope(move |scope| {
            let _working = working;
            scope.spawn(move || {
                while save.ranks > 1 && ended.recv_timeout(period) == Err(RecvTimeoutError::Timeout)
                {
                    let _ = site.send_pulse(save.id);
                }
            });
            work()
        })
    }

    /// Damaged memory must not be committed, or it would push out the good saves.
    fn checked(&self, save: &Save, file: &File) -> Result<Bytes> {
        let (url, stop) = (format!("{} in memory", file.name), Stop::default());
        let bytes = self.session.open(save.id.sequence, &file.name);
        let bytes = bytes.ok_or_else(|| Error::Damaged(format!("{url} is gone")))?;
        let archive = Archive::open(
            url,
            Source::Local(bytes.clone()),
            Some(file.crc32),
            self.run.threads,
            &stop,
        )?;
        let explain =
            |error| Error::Damaged(format!("{error}, as when a tensor changes during the copy"));
        archive.verify(&stop).map(|()| bytes).map_err(explain)
    }

    fn conclude(&mut self, site: Site, save: &Save, status: &mut Status) -> Result<Progress> {
        // The location may have been deleted during the upload.
        if !site.knows(self.setup.claim)? {
            return site.discard(save).map(|()| Progress::Unknown);
        }
        // What an earlier job's persister is still writing is no leftover.
        let sweeps = !self.is_swept && self.run.others(self.setup.claim).all(|it| !it.owes());
        let warning =
            self.with_pulses(site, save, || site.conclude(save, self.setup.retention, sweeps))?;
        self.is_swept = (self.is_swept || sweeps) && warning.is_none();
        status.warning = warning.map(|error| format!("old checkpoints are not pruned: {error}"));
        Ok(Progress::Ended(None))
    }

    fn remove(&self, site: Site, save: &Save, status: &mut Status) -> Progress {
        // It may be the last good one.
        let last_failure = status.failures.last().map(|it| it.0);
        if last_failure <= status.durable.as_ref().map(|it| it.0) {
            status.warning = site.remove(&save.tag, save.id).err().map(|error| error.to_string());
        }
        Progress::Ended(None)
    }
}
