//! Takes one job as far as it goes now.

use std::time::{Duration, Instant};

use forebay_store::Stop;

use crate::archive::{Archive, Source};
use crate::error::{Error, Result};
use crate::manifest::{File, Save};
use crate::memory::{Job, Session, Setup, Status, Work};
use crate::site::{Layout, Outcome, Site};
use crate::{Run, storage};

const SHORTEST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_secs(2);
/// How much slower than this rank another may be.
const SLOWEST_PEER: u32 = 10;

pub(super) enum Progress {
    /// With the cause, if it has failed.
    Ended(Option<String>),
    /// For other ranks; look again after this long.
    Waiting(Duration),
    /// The store does not know this job.
    Unknown,
}

pub(super) struct Worker {
    pub run: Run,
    setup: Setup,
    session: Session,
    /// Since when this rank has been waiting, and how long its own part took.
    waiting: Option<(Instant, Duration)>,
    is_swept: bool,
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

    /// An error means that it is to be tried again.
    pub fn attempt(&mut self, job: &Job, status: &mut Status, is_gone: bool) -> Result<Progress> {
        let storage = storage::at(&self.run.location, &Stop::default());
        let site = Site { storage: &*storage, layout: self.setup.layout };
        let (claim, rank, save) = (self.setup.claim, self.setup.rank, &job.save);
        if self.waiting.is_none() {
            if !site.knows(claim)? {
                return Ok(Progress::Unknown);
            }
            status.is_taken_over |= site.is_taken_from(claim)?;
        }
        let progress = match &job.work {
            Work::Abandon(cause) => Err(Error::Failed(cause.clone())),
            Work::Remove => return Ok(self.remove(site, save, status)),
            Work::Persist | Work::Nothing => self.persist(site, save, status, is_gone),
        };
        let failure = match progress {
            Err(Error::Store(error)) => return Err(error.into()),
            Err(error) => Some(error.to_string()),
            Ok(Progress::Ended(failure)) => failure,
            Ok(other) => return Ok(other),
        };
        match &failure {
            _ if save.ranks == 1 => {}
            _ if rank == 0 => {
                let outcome = Outcome { sequence: save.id.sequence, failure: failure.clone() };
                site.announce(claim, &outcome)?;
            }
            Some(cause) if status.stored != save.id.sequence => site.give_up(save, rank, cause)?,
            _ => {}
        }
        self.is_swept &= failure.is_none();
        self.waiting = None;
        Ok(Progress::Ended(failure))
    }

    fn persist(
        &mut self,
        site: Site,
        save: &Save,
        status: &mut Status,
        is_gone: bool,
    ) -> Result<Progress> {
        let started = Instant::now();
        if status.stored != save.id.sequence {
            let contents = save.files().map(|file| self.checked(save, file));
            site.store(save, contents.collect::<Result<_>>()?)?;
            status.stored = save.id.sequence;
            self.session.set_status(status)?;
        }
        let (since, own_time) = *self.waiting.get_or_insert((Instant::now(), started.elapsed()));
        let awaited = if self.setup.rank == 0 {
            let missing = site.missing(save)?;
            // A published save, and one that a later has replaced, has no receipts any more.
            if missing.is_empty() || site.committed(&save.tag)?.is_some_and(|it| it.id >= save.id) {
                return self.conclude(site, save, status);
            }
            format!("the parts of ranks {:?}", &missing[..missing.len().min(16)])
        } else {
            match site.announced(self.setup.claim)?.filter(|it| it.sequence >= save.id.sequence) {
                Some(it) if it.sequence == save.id.sequence => {
                    return Ok(Progress::Ended(it.failure));
                }
                Some(_) if site.committed(&save.tag)?.is_some_and(|it| it.id == save.id) => {
                    return Ok(Progress::Ended(None));
                }
                Some(_) => return Err(Error::Failed("rank 0 has given it up".into())),
                None => "rank 0's commit".into(),
            }
        };
        let times = self.run.times;
        let patience = match is_gone {
            true => times.grace.max(times.rank_timeout),
            false => times.outage.max(SLOWEST_PEER * times.rank_timeout),
        };
        match since.elapsed() {
            waited if waited > patience + SLOWEST_PEER * own_time => {
                Err(Error::Failed(format!("{awaited} did not come in {} s", waited.as_secs())))
            }
            waited => Ok(Progress::Waiting((waited / 8).clamp(SHORTEST_POLL, LONGEST_POLL))),
        }
    }

    /// Damaged memory must not be committed, or it would push out the good saves.
    fn checked(&self, save: &Save, file: &File) -> Result<bytes::Bytes> {
        let (url, stop) = (format!("{} in memory", file.name), Stop::default());
        let bytes = self.session.open(save.id.sequence, &file.name);
        let bytes = bytes.ok_or_else(|| Error::Damaged(format!("{url} is gone")))?;
        let source = Source::Local(bytes.clone());
        Archive::open(url, source, Some(file.crc32), self.run.threads, &stop)?.verify(&stop)?;
        Ok(bytes)
    }

    fn conclude(&mut self, site: Site, save: &Save, status: &mut Status) -> Result<Progress> {
        // The location may have been deleted during the upload.
        if !site.knows(self.setup.claim)? {
            self.waiting = None;
            return site.discard(save).map(|()| Progress::Unknown);
        }
        // What an earlier job's persister is still writing is no leftover.
        let sweeps = !self.is_swept && self.run.others(self.setup.claim).all(|it| !it.owes());
        let warning = site.conclude(save, self.setup.retention, sweeps)?;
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
