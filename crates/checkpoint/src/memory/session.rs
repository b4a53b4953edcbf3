//! The folder that one trainer shares with its persister. Each file has one writer, and is replaced
//! atomically.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use forebay_tiers::{Class, Existing, Lock, Mapping, entries};
use rustix::fs::{FlockOperation, fcntl_lock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Local, Result, if_found};
use crate::manifest::Save;
use crate::site::{Claim, Layout, Retention};

const SETUP: &str = "setup.json";
const REQUESTS: &str = "requests.json";
const STATUS: &str = "status.json";
const JOB_PREFIX: &str = "job-";
const BUFFER_PREFIX: &str = "buffer-";
const TRAINER_LOCK: &str = "trainer.lock";
const PERSISTER_LOCK: &str = "persister.lock";
/// Left by a later job, which has no use for this one's memory.
const RELEASED: &str = "released";

#[derive(Clone)]
pub(crate) struct Session {
    pub folder: PathBuf,
}

/// What a persister needs to know. It holds no credential.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Setup {
    pub url: String,
    pub layout: Layout,
    pub claim: Claim,
    pub rank: usize,
    pub retention: Retention,
    pub config: Option<PathBuf>,
    /// Where buffers go that do not fit the memory.
    pub spill: PathBuf,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Job {
    /// With this rank's part alone.
    pub save: Save,
    /// One for each file.
    pub buffers: Vec<PathBuf>,
    pub due: SystemTime,
    pub work: Work,
}

#[derive(Deserialize, Serialize, PartialEq)]
pub(crate) enum Work {
    /// It stays in memory.
    Nothing,
    Persist,
    /// The other ranks are told why it will not be whole.
    Abandon(String),
    /// The tag is deleted.
    Remove,
}

/// From the trainer.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Requests {
    /// Jobs up to this one are due now.
    pub hurry_up_to: u64,
    /// Each new number asks for an attempt without a pause.
    pub attempt: u64,
}

/// From the persister.
#[derive(Clone, Default, Deserialize, Serialize, PartialEq)]
pub(crate) struct Status {
    /// The last job whose receipt is written.
    pub stored: u64,
    /// The last job that has ended, well or not.
    pub settled: u64,
    /// The last save that was committed.
    pub durable: Option<(u64, String)>,
    pub failures: Vec<(u64, String)>,
    /// What holds up the next job, which is still being tried.
    pub trouble: Option<Trouble>,
    /// The last failure to prune.
    pub warning: Option<String>,
    pub is_taken_over: bool,
    pub is_trainer_gone: bool,
}

#[derive(Clone, Deserialize, Serialize, PartialEq)]
pub(crate) struct Trouble {
    pub cause: String,
    /// The request that the last attempt has answered.
    pub attempt: u64,
    /// Whether it has lasted long enough to be an error.
    pub is_lasting: bool,
}

/// One rank's part of a save, in this node's memory.
#[derive(Deserialize, Serialize)]
pub struct Held {
    pub(crate) save: Save,
    pub(crate) is_owed: bool,
    pub(crate) was_committed: bool,
}

impl Job {
    pub fn is_owed(&self, status: &Status) -> bool {
        self.work != Work::Nothing && self.save.id.sequence > status.settled
    }
}

impl Session {
    /// The trainer counts as alive while it keeps the returned file. A forked child does not
    /// inherit such a lock, but opening that file again in this process would end it.
    pub fn create(folder: PathBuf, setup: &Setup) -> Result<(Self, File)> {
        let create = || {
            fs::create_dir_all(&folder)?;
            Class::Scratch.write(&folder.join(PERSISTER_LOCK), b"")?;
            let life = Class::Scratch.open(&folder.join(TRAINER_LOCK), Existing::Keep)?;
            fcntl_lock(&life, FlockOperation::NonBlockingLockExclusive)?;
            Ok(life)
        };
        let (life, this) = (create().at("create", &folder)?, Self { folder });
        this.put(SETUP, setup).map(|()| (this, life))
    }

    /// Only for the persister.
    pub fn is_trainer_alive(&self) -> bool {
        let probe = |file| fcntl_lock(file, FlockOperation::NonBlockingLockShared).is_err();
        File::open(self.folder.join(TRAINER_LOCK)).is_ok_and(probe)
    }

    /// None while a persister runs.
    pub fn persister_lock(&self) -> io::Result<Option<Lock>> {
        File::open(self.folder.join(PERSISTER_LOCK)).and_then(Lock::take)
    }

    pub fn lacks_persister(&self) -> bool {
        Lock::is_free(&self.folder.join(PERSISTER_LOCK))
    }

    pub fn log_path(&self) -> PathBuf {
        self.folder.join("persister.log")
    }

    /// None while the session is being made or deleted.
    pub fn setup(&self) -> Option<Setup> {
        self.get(SETUP)
    }

    pub fn requests(&self) -> Requests {
        self.get(REQUESTS).unwrap_or_default()
    }

    pub fn set_requests(&self, requests: Requests) -> Result<()> {
        self.put(REQUESTS, &requests)
    }

    pub fn status(&self) -> Status {
        self.get(STATUS).unwrap_or_default()
    }

    pub fn set_status(&self, status: &Status) -> Result<()> {
        self.put(STATUS, status)
    }

    /// In order. A job that is added meanwhile may hide none before it.
    pub fn jobs(&self) -> Vec<Job> {
        let list = || self.files(JOB_PREFIX).filter_map(|it| self.get::<Job>(it));
        let last = list().map(|job| job.save.id).max();
        let mut jobs: Vec<_> = list().filter(|job| Some(job.save.id) <= last).collect();
        jobs.sort_by_key(|job| job.save.id);
        jobs
    }

    pub fn set_job(&self, job: &Job) -> Result<()> {
        self.put(&job_name(job.save.id.sequence), job)
    }

    pub fn remove_job(&self, sequence: u64) -> Result<()> {
        let path = self.folder.join(job_name(sequence));
        if_found(fs::remove_file(&path)).at("delete", &path).map(drop)
    }

    pub fn owes(&self) -> bool {
        let status = self.status();
        self.jobs().iter().any(|job| job.is_owed(&status))
    }

    pub fn held(&self) -> impl Iterator<Item = Held> {
        let (jobs, status) = (self.jobs(), self.status());
        let saves =
            jobs.into_iter().filter(|job| matches!(job.work, Work::Nothing | Work::Persist));
        saves.map(move |job| {
            let has_failed = status.failures.iter().any(|it| it.0 == job.save.id.sequence);
            let is_owed = job.is_owed(&status);
            let was_committed = job.work == Work::Persist && !is_owed && !has_failed;
            Held { save: job.save, is_owed, was_committed }
        })
    }

    /// A file of a save, which the trainer will not overwrite while the bytes are in use.
    pub fn open(&self, sequence: u64, name: &str) -> Option<Bytes> {
        let job: Job = self.get(job_name(sequence))?;
        let (file, path) = job.save.files().zip(&job.buffers).find(|it| it.0.name == name)?;
        let buffer = File::open(path).ok()?;
        buffer.lock_shared().ok()?;
        // The trainer deletes the job before it looks at the lock.
        self.get::<Job>(job_name(sequence)).filter(|now| now.buffers == job.buffers)?;
        let bytes = Mapping::of_file(buffer).ok()?;
        (bytes.len() as u64 >= file.size).then(|| bytes.slice(..file.size as usize))
    }

    pub fn buffer_name(number: u64) -> String {
        format!("{BUFFER_PREFIX}{number}")
    }

    /// Those in the session's own folder.
    pub fn buffers(&self) -> impl Iterator<Item = PathBuf> {
        self.files(BUFFER_PREFIX)
    }

    pub fn release(&self) {
        let _ = Class::Scratch.write(&self.folder.join(RELEASED), b"");
    }

    pub fn is_released(&self) -> bool {
        self.folder.join(RELEASED).exists()
    }

    /// How long nothing has happened in it.
    pub fn age(&self) -> Duration {
        let changed = fs::metadata(&self.folder).and_then(|it| it.modified());
        changed.ok().and_then(|it| it.elapsed().ok()).unwrap_or_default()
    }

    /// Frees all its memory. Its persister ends when it sees that.
    pub fn remove(&self) {
        if let Some(setup) = self.setup() {
            let _ = fs::remove_dir_all(setup.spill);
        }
        // A status that is written just then is in the way of the first attempt.
        let _ = fs::remove_dir_all(&self.folder).or_else(|_| fs::remove_dir_all(&self.folder));
    }

    fn files(&self, prefix: &'static str) -> impl Iterator<Item = PathBuf> {
        let is_wanted = move |name: &std::ffi::OsStr| name.to_string_lossy().starts_with(prefix);
        entries(&self.folder).filter(move |it| it.file_name().is_some_and(is_wanted))
    }

    fn get<T: DeserializeOwned>(&self, name: impl AsRef<Path>) -> Option<T> {
        serde_json::from_slice(&fs::read(self.folder.join(name)).ok()?).ok()
    }

    fn put(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let (draft, path) = (self.folder.join(format!(".{name}")), self.folder.join(name));
        let put = || Class::Scratch.replace(&path, &draft, &serde_json::to_vec(value)?);
        put().at("write", &path)
    }
}

fn job_name(sequence: u64) -> String {
    format!("{JOB_PREFIX}{sequence}.json")
}
