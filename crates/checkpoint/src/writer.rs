//! A trainer's side of saving. Nothing here waits for storage: the caller asks again.

use std::fs::File;
use std::time::{Duration, SystemTime};

use crate::error::{Error, Result};
use crate::manifest::{self, Part, Save};
use crate::memory::{Buffer, Job, Requests, Session, Setup, Status, Work};
use crate::site::{Claim, Retention};
use crate::supervisor::Supervisor;
use crate::versions::{Version, Versions};
use crate::{Run, Sealed};

/// A persister that dies this often without progress will not do better.
const MOST_RESTARTS: u32 = 5;

/// How one rank saves.
pub struct Options {
    /// Its number.
    pub rank: usize,
    /// How many ranks of the job share the node.
    pub local_ranks: usize,
    /// How many saves stay in memory.
    pub keep_in_memory: usize,
    /// The longest that a save waits before it is persisted.
    pub persist_interval: Duration,
    /// What stays in storage.
    pub retention: Retention,
    /// The most bytes that the node's memory tier may hold, in place of the configured limit.
    pub memory_limit: Option<u64>,
}

/// One rank's saves. When it is dropped, its persister goes on as if the trainer had died.
pub struct Writer {
    run: Run,
    options: Options,
    session: Session,
    versions: Versions,
    supervisor: Supervisor,
    requests: Requests,
    /// The last job that the persister has to do.
    last_owed: u64,
    /// Jobs that have no version, and so are deleted once they are settled.
    errands: Vec<u64>,
    /// The last failure that was reported, or that needs no report.
    reported: u64,
    /// What was settled, and how many restarts there had been by then.
    progress: (u64, u32),
    is_first: bool,
    _life: File,
}

impl Writer {
    /// Makes the rank's session, and starts its persister.
    pub fn new(run: &Run, claim: Claim, options: Options) -> Result<Self> {
        run.adopt();
        let mut tier = run.tier.clone();
        tier.memory.limit = options.memory_limit.or(tier.memory.limit);
        let name = format!("{}-{:08x}-{}", claim.generation, claim.token, options.rank);
        let (folder, spill) = tier.folders(&name)?;
        let setup = Setup {
            url: run.url.clone(),
            layout: run.layout,
            claim,
            rank: options.rank,
            retention: options.retention,
            config: run.config_path.clone(),
            spill: spill.clone(),
        };
        let (session, life) = Session::create(folder, &setup)?;
        let supervisor = Supervisor::start(run.launcher.clone(), session.clone());
        Ok(Self {
            run: run.clone(),
            versions: Versions::new(
                tier,
                session.clone(),
                spill,
                options.keep_in_memory,
                run.threads,
            ),
            supervisor: supervisor.inspect_err(|_| session.remove())?,
            options,
            session,
            requests: Requests::default(),
            last_owed: 0,
            errands: Vec::new(),
            reported: 0,
            progress: (0, 0),
            is_first: true,
            _life: life,
        })
    }

    /// Starts a save. False while the memory is full of saves that are owed to storage.
    pub fn make_room(&mut self) -> Result<bool> {
        self.versions.make_room()
    }

    /// Room for one of its files. None while that has to wait likewise.
    pub fn reserve(&mut self, size: usize) -> Result<Option<Buffer>> {
        self.versions.reserve(size)
    }

    /// Ends it. From here on it survives this process.
    pub fn seal(
        &mut self,
        mut save: Save,
        files: Vec<(String, Sealed)>,
        persist: bool,
    ) -> Result<()> {
        let describe = |(name, it): &(String, Sealed)| manifest::File {
            name: name.clone(),
            size: it.size as u64,
            crc32: it.crc,
        };
        let content = files.first().and_then(|it| it.1.content).map(|it| format!("{it:032x}"));
        let (rank, sequence, claim) = (self.options.rank, save.id.sequence, Claim::of(save.id));
        save.parts = vec![Part { rank, content, files: files.iter().map(describe).collect() }];
        self.session.set_job(&Job {
            save,
            buffers: files.iter().map(|it| it.1.buffer.path.clone()).collect(),
            due: SystemTime::now() + self.options.persist_interval,
            work: if persist { Work::Persist } else { Work::Nothing },
        })?;
        let earlier = self.last_owed;
        self.last_owed = if persist { earlier.max(sequence) } else { earlier };
        let buffers = files.into_iter().map(|(_, it)| (it.buffer, it.size)).collect();
        let version = Version { sequence, is_persisted: persist, buffers };
        if self.versions.add(version, self.options.local_ranks) {
            let only_place = self.options.keep_in_memory == 1;
            self.requests.hurry_up_to = if only_place { self.last_owed } else { earlier };
            self.session.set_requests(self.requests)?;
        }
        if std::mem::take(&mut self.is_first) {
            self.run.release_others(claim);
        }
        Ok(())
    }

    /// Gives a save up, sealed or not, and has the other ranks' persisters do so too. The caller
    /// reports it.
    pub fn abandon(&mut self, save: Save, cause: String) -> Result<()> {
        self.errand(save, Work::Abandon(cause))
    }

    /// Deletes the tag of `save` once all saves before it are durable.
    pub fn remove(&mut self, save: Save) -> Result<()> {
        self.errand(save, Work::Remove)
    }

    fn errand(&mut self, save: Save, work: Work) -> Result<()> {
        let (settled, sequence) = (self.session.status().settled, save.id.sequence);
        for done in self.errands.extract_if(.., |it| *it <= settled) {
            self.session.remove_job(done)?;
        }
        self.session.set_job(&Job { save, buffers: Vec::new(), due: SystemTime::now(), work })?;
        self.last_owed = self.last_owed.max(sequence);
        self.errands.extend(Some(sequence).filter(|&it| !self.versions.has(it)));
        Ok(())
    }

    /// Has the persister do all it owes now, and try again at once what has failed.
    pub fn hurry(&mut self) -> Result<()> {
        self.requests =
            Requests { hurry_up_to: self.last_owed, attempt: self.requests.attempt + 1 };
        self.progress.1 = self.supervisor.restarts();
        if self.is_deleted() { Ok(()) } else { self.session.set_requests(self.requests) }
    }

    /// Whether somebody has emptied the memory tier.
    pub fn is_deleted(&self) -> bool {
        self.session.setup().is_none()
    }

    /// Whether every save has ended, after a [`Self::hurry`]. An error if waiting is in vain.
    pub fn is_settled(&mut self) -> Result<bool> {
        let (status, restarts) = (self.session.status(), self.supervisor.restarts());
        if status.settled > self.progress.0 {
            self.progress = (status.settled, restarts);
        }
        if self.progress.0 >= self.last_owed {
            return Ok(true);
        }
        match status.trouble {
            Some(it) if it.is_lasting && it.attempt >= self.requests.attempt => {
                Err(still_owed(&it.cause))
            }
            _ if self.is_deleted() => Err(Error::Failed(format!(
                "{} was deleted, with saves that may not be durable",
                self.session.folder.display()
            ))),
            _ if restarts - self.progress.1 > MOST_RESTARTS => {
                let log = std::fs::read_to_string(self.session.log_path()).unwrap_or_default();
                let last_words = log.lines().next_back().unwrap_or("it was killed");
                Err(Error::Failed(format!("the persister keeps dying: {last_words}")))
            }
            _ => Ok(false),
        }
    }

    /// What has gone wrong in the background. A save that is lost is reported once.
    pub fn check(&mut self) -> Result<()> {
        let Status { failures, trouble, is_taken_over, .. } = self.session.status();
        let (numbers, causes): (Vec<_>, Vec<_>) =
            failures.into_iter().filter(|it| it.0 > self.reported).unzip();
        self.reported = numbers.last().copied().unwrap_or(self.reported);
        match trouble {
            _ if !causes.is_empty() => Err(Error::Failed(causes.join("; "))),
            Some(trouble) if trouble.is_lasting => Err(still_owed(&trouble.cause)),
            _ if is_taken_over => Err(Error::Failed(format!(
                "another job has taken over {}; give each job a location of its own",
                self.run.url
            ))),
            _ => Ok(()),
        }
    }

    /// What is amiss, but no error.
    pub fn warning(&self) -> Option<String> {
        let status = self.session.status();
        status.trouble.map(|it| format!("{}; trying again", it.cause)).or(status.warning)
    }

    /// The tag of the last save that was committed.
    pub fn durable(&self) -> Option<String> {
        self.session.status().durable.map(|(_, tag)| tag)
    }

    /// Frees the memory, unless storage is still owed some of it.
    pub fn close(mut self) {
        self.versions.collect();
        drop(self.supervisor);
        if !self.session.owes() {
            self.session.remove();
        }
    }
}

fn still_owed(cause: &str) -> Error {
    Error::Failed(format!("{cause}; the save is still in memory, and is tried again"))
}
