//! Turns the job's calls into the births and deaths of files.
//!
//! A file is known by its inode, so a rename or a second descriptor does not make it another. What a
//! call is about to destroy is measured before the call, and noted once the call has succeeded.

mod births;
mod names;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use births::is_surely_new;
use names::{Move, Removal};

use super::call::Call;
use super::inspect::{FileSystem, Stat};
use super::journal::{Id, Journal, Record, flag};
use super::moves::Moves;
use super::nameless::Nameless;
use super::phases::Phases;
use super::sys::Tid;
use super::threads::Threads;

/// What is to be noted if a call succeeds.
pub(super) enum Pending {
    Open { flags: i32, before: Option<Stat>, began: f64 },
    Unlink(Removal),
    Rename { moves: Vec<Move>, victim: Option<Removal> },
    Link(PathBuf),
    Truncate { path: PathBuf, before: Stat, size: u64 },
    Write(Id),
}

pub(super) struct Observer {
    pub journal: Journal,
    pub moves: Moves,
    pub threads: Threads,
    pub phases: Phases,
    /// Calls of processes that hide their memory and descriptors.
    pub hidden_calls: u64,
    pub uses_io_uring: bool,
    pub serves_fuse: bool,
    nameless: Nameless,
    file_systems: HashMap<u64, FileSystem>,
    start: Instant,
}

impl Observer {
    pub fn new(journal: Journal, first_phase: String, start: Instant) -> io::Result<Self> {
        Ok(Self {
            journal,
            moves: Moves::default(),
            threads: Threads::default(),
            phases: Phases::new(first_phase),
            hidden_calls: 0,
            uses_io_uring: false,
            serves_fuse: false,
            nameless: Nameless::new(start)?,
            file_systems: HashMap::new(),
            start,
        })
    }

    pub fn now(&self) -> f64 {
        self.start.elapsed().as_micros() as f64 / 1e6
    }

    /// Errors, here and below, are the journal's. A file that cannot be looked at is passed over.
    pub fn before(&mut self, call: Call) -> io::Result<Option<Pending>> {
        Ok(match call {
            Call::Open { path, flags } => {
                let before =
                    path.filter(|_| !is_surely_new(flags)).and_then(|it| Stat::of(&it).ok());
                self.serves_fuse |= before.is_some_and(|it| it.is_fuse_device);
                let is_file = before.is_none_or(|it| it.is_file());
                is_file.then(|| Pending::Open { flags, before, began: self.now() })
            }
            Call::Unlink(path) => self.before_removal(&path, 0)?.map(Pending::Unlink),
            Call::Rename { from, to, exchanges } => self.before_rename(&from, &to, exchanges)?,
            Call::Link(path) => Some(Pending::Link(path)),
            Call::Truncate { path, size } => self.before_truncation(path, size)?,
            Call::Write(path) => self.known(Stat::of(&path))?.map(|it| Pending::Write(it.0.id)),
            Call::Sync(path) => self.note(&path, |record| record.syncs += 1)?,
            Call::Hint(path, hint) => self.note(&path, |record| record.hint = hint.into())?,
            Call::Phase { name, begins } => {
                self.phases.mark(name, begins, self.now());
                None
            }
            Call::IoUring => {
                self.uses_io_uring = true;
                None
            }
        })
    }

    /// `outcome` is what the call has returned, unless it has failed.
    pub fn after(&mut self, tid: Tid, pending: Pending, outcome: Option<u64>) -> io::Result<()> {
        match (pending, outcome) {
            (Pending::Open { flags, before, began }, Some(number)) => {
                self.opened(tid, number as i32, flags, before, began)
            }
            (Pending::Unlink(removal), _) => self.after_removal(removal, outcome.is_some()),
            (Pending::Rename { moves, victim }, _) => {
                victim.map_or(Ok(()), |it| self.after_removal(it, outcome.is_some()))?;
                outcome.map_or(Ok(()), |_| self.moved(moves))
            }
            (Pending::Link(path), Some(_)) => self.linked(&path),
            (Pending::Truncate { path, before, size }, Some(_)) => {
                self.truncated(tid, &path, before, size)
            }
            (Pending::Write(id), Some(bytes)) => self.journal.change(id, |record| {
                record.written += bytes;
                record.syncs += u64::from(record.is(flag::SYNCHRONOUS));
            }),
            (_, None) => Ok(()),
        }
    }

    /// Looks after the files that live on without a name.
    pub fn tick(&mut self) -> io::Result<()> {
        self.nameless.release_closed(&mut self.journal)?;
        self.bury()?;
        self.nameless.search(&mut self.threads, None);
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.tick()?;
        self.nameless.take_rest().into_iter().try_for_each(|(id, seen)| self.end(id, seen, 0))
    }

    /// A living file's names as they are now.
    pub fn names(&self, record: &Record) -> io::Result<Vec<PathBuf>> {
        let names = self.journal.names(record.names)?.into_iter();
        Ok(names.map(|it| self.moves.follow(it, record.moves)).collect())
    }

    fn known(&self, stat: io::Result<Stat>) -> io::Result<Option<(Record, Stat)>> {
        let Some(stat) = stat.ok().filter(Stat::is_file) else { return Ok(None) };
        Ok(self.journal.find(stat.inode)?.map(|record| (record, stat)))
    }

    fn note(
        &mut self,
        path: &Path,
        change: impl FnOnce(&mut Record),
    ) -> io::Result<Option<Pending>> {
        if let Some((record, stat)) = self.known(Stat::of(path))? {
            self.journal.change(record.id, |record| {
                record.measure(&stat);
                change(record);
            })?;
        }
        Ok(None)
    }

    fn bury(&mut self) -> io::Result<()> {
        let now = self.now();
        self.nameless.take_dead().into_iter().try_for_each(|id| self.end(id, now, 0))
    }

    fn end(&mut self, id: Id, time: f64, flags: u32) -> io::Result<()> {
        if self.moves.count > 0 && self.journal.get(id)?.unlinked.is_nan() {
            // It must not follow the folders that move after its death.
            self.rename(id, |_| {})?;
        }
        self.journal.change(id, |record| {
            (record.died, record.flags) = (time.max(record.born), record.flags | flags);
        })
    }
}
