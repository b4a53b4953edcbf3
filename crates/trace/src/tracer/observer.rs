//! Turns the job's calls into the births and deaths of files.
//!
//! A file is known by its inode, so a rename or a second descriptor does not make it another. What a
//! call is about to destroy is measured before the call, and noted once the call has succeeded.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::FileType;

use super::call::{Call, descriptor};
use super::inspect::{FileSystem, Stat, Threads, name_of, real_path};
use super::journal::{Id, Journal, Record, flag};
use super::moves::Moves;
use super::nameless::Nameless;
use super::phases::Phases;
use super::sys::Tid;

/// Each change stores all of a file's names again, and a file may be linked thousands of times.
const MOST_NAMES: usize = 16;

/// What is to be noted if a call succeeds.
pub(super) enum Pending {
    Open { flags: i32, before: Option<Stat>, began: f64 },
    Unlink(Removal),
    Rename { moves: Vec<Move>, victim: Option<Removal> },
    Link(PathBuf),
    Truncate { path: PathBuf, before: Stat, size: u64 },
    Write(Id),
}

pub(super) enum Removal {
    OneName(Id, PathBuf),
    LastName { id: Id, is_watched: bool },
}

pub(super) struct Move {
    /// None for a folder.
    file: Option<Id>,
    from: PathBuf,
    to: PathBuf,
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
            Call::Truncate { path, size } => (Stat::of(&path).ok().filter(Stat::is_file))
                .map(|before| Pending::Truncate { path, before, size }),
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

    fn opened(
        &mut self,
        tid: Tid,
        number: i32,
        flags: i32,
        before: Option<Stat>,
        began: f64,
    ) -> io::Result<()> {
        let path = descriptor(tid, number);
        let Some(stat) = Stat::of(&path).ok().filter(Stat::is_file) else { return Ok(()) };
        let is_new = is_surely_new(flags) || before.is_none() && flags & libc::O_CREAT != 0;
        let is_emptied = flags & libc::O_TRUNC != 0;
        let has = |bit, flag| if flags & bit != 0 { flag } else { 0 };
        let marks = has(libc::O_APPEND, flag::APPENDED) | has(libc::O_DSYNC, flag::SYNCHRONOUS);
        let writer = [self.threads.process(tid).map_or(tid, |it| it.id), number];
        let describe =
            |record: &mut Record| (record.writer, record.flags) = (writer, record.flags | marks);

        let mut known = self.journal.find(stat.inode)?;
        // Two processes may race to make one file. Otherwise its inode has been freed and used again.
        if let Some(old) = known.take_if(|it| is_surely_new(flags) || is_new && it.born < began) {
            self.bury()?;
            self.end(old.id, self.now(), flag::LOST)?;
            self.nameless.forget(old.id);
        }
        match (known, before.filter(|it| it.inode == stat.inode && it.size > 0 && is_emptied)) {
            (Some(old), Some(before)) => self.begin_again(tid, &path, &old, &before, describe),
            (Some(record), None) => self.journal.change(record.id, |record| {
                record.measure(&stat);
                describe(record);
            }),
            (None, _) => {
                let existed = (!is_new && !is_emptied).then_some(stat);
                if let Some(record) = self.begin(tid, &path, existed, describe)?
                    && stat.names == 0
                {
                    self.nameless.watch(&record, &path);
                }
                Ok(())
            }
        }
    }

    /// Starts the life of the file that a descriptor, or else any path, leads to.
    fn begin(
        &mut self,
        tid: Tid,
        path: &Path,
        existed: Option<Stat>,
        describe: impl FnOnce(&mut Record),
    ) -> io::Result<Option<Record>> {
        let Ok(stat) = Stat::of(path) else { return Ok(None) };
        let file_system = *(self.file_systems.entry(stat.inode[0]))
            .or_insert_with(|| FileSystem::of(path).unwrap_or(FileSystem::Other));
        let name = name_of(path, stat.names == 0).or_else(|_| real_path(path));
        let (Ok(name), true) = (name, file_system != FileSystem::Virtual) else { return Ok(None) };
        let mut record = Record::new(stat.inode, self.now());
        record.measure(&stat);
        record.flags = match file_system {
            FileSystem::Memory => flag::IN_MEMORY | flag::COUNTS_BLOCKS,
            FileSystem::Local => flag::COUNTS_BLOCKS,
            _ => 0,
        };
        if let Some(before) = existed {
            record.flags |= flag::EXISTED;
            (record.size_before, record.modified_before) = (before.size, before.modified);
        }
        if let Some(process) = self.threads.process(tid) {
            (record.process, record.process_name) = (process.id, process.name);
        }
        record.unlinked = if stat.names == 0 { record.born } else { f64::NAN };
        record.names = self.journal.store_names(&[name])?;
        (record.first_name, record.moves) = (record.names, self.moves.count);
        record.phase = self.phases.list.len() as u32 - 1;
        describe(&mut record);
        self.journal.add(&mut record).map(|()| Some(record))
    }

    /// A file that is emptied has died, and another lives in its inode.
    fn begin_again(
        &mut self,
        tid: Tid,
        path: &Path,
        old: &Record,
        before: &Stat,
        describe: impl FnOnce(&mut Record),
    ) -> io::Result<()> {
        self.journal.change(old.id, |record| record.measure(before))?;
        self.end(old.id, self.now(), flag::OVERWRITTEN)?;
        let inherit = |record: &mut Record| {
            (record.writer, record.hint) = (old.writer, old.hint);
            (record.names, record.moves) = (old.names, old.moves);
            describe(record);
        };
        match self.begin(tid, path, None, inherit)? {
            Some(new) => self.nameless.pass_on(old.id, new.id),
            None => self.nameless.forget(old.id),
        }
        Ok(())
    }

    fn truncated(&mut self, tid: Tid, path: &Path, before: Stat, size: u64) -> io::Result<()> {
        match self.journal.find(before.inode)? {
            Some(old) if size == 0 && before.size > 0 => {
                let kept = old.flags & (flag::APPENDED | flag::SYNCHRONOUS);
                self.begin_again(tid, path, &old, &before, |record| record.flags |= kept)
            }
            Some(record) => self.journal.change(record.id, |record| {
                record.size = size;
                record.flags |= if size > before.size { flag::SIZED } else { 0 };
            }),
            None if before.names == 0 => Ok(()),
            None => self.begin(tid, path, Some(before).filter(|_| size > 0), |_| {}).map(drop),
        }
    }

    fn before_removal(&mut self, path: &Path, flags: u32) -> io::Result<Option<Removal>> {
        let Some((record, stat)) = self.known(Stat::of_name(path))? else { return Ok(None) };
        let (id, is_last) = (record.id, stat.names <= 1);
        self.journal.change(id, |record| {
            record.measure(&stat);
            record.flags |= if is_last { flags } else { 0 };
        })?;
        Ok(match is_last {
            true => Some(Removal::LastName { id, is_watched: self.nameless.watch(&record, path) }),
            false => real_path(path).ok().map(|name| Removal::OneName(id, name)),
        })
    }

    fn after_removal(&mut self, removal: Removal, has_succeeded: bool) -> io::Result<()> {
        let now = self.now();
        match (removal, has_succeeded) {
            (Removal::OneName(id, name), true) => {
                self.rename(id, |names| names.retain(|it| *it != name))
            }
            (Removal::OneName(..), false) => Ok(()),
            (Removal::LastName { id, is_watched: false }, true) => self.end(id, now, 0),
            (Removal::LastName { id, .. }, true) => {
                self.bury()?;
                self.nameless.search(&mut self.threads, Some(id));
                self.journal.change(id, |record| record.unlinked = now)
            }
            (Removal::LastName { id, .. }, false) => {
                // Another process may have been quicker to remove it, and then it is on its way.
                let record = self.journal.get(id)?;
                let is_there =
                    |name: &PathBuf| Stat::of(name).is_ok_and(|it| it.inode == record.inode);
                if self.names(&record)?.iter().any(is_there) {
                    self.nameless.forget(id);
                    self.journal.change(id, |record| record.flags &= !flag::OVERWRITTEN)?;
                }
                Ok(())
            }
        }
    }

    fn before_rename(
        &mut self,
        from: &Path,
        to: &Path,
        exchanges: bool,
    ) -> io::Result<Option<Pending>> {
        let inode = |path| Stat::of_name(path).ok().map(|it| it.inode);
        if inode(from) == inode(to) {
            return Ok(None);
        }
        let mut moves = Vec::new();
        for (from, to) in [(from, to), (to, from)].into_iter().take(1 + usize::from(exchanges)) {
            let stat = Stat::of_name(from);
            let is_folder = stat.as_ref().is_ok_and(|it| it.kind == FileType::Directory);
            let file = self.known(stat)?.map(|it| it.0.id);
            if (is_folder || file.is_some())
                && let (Ok(from), Ok(to)) = (real_path(from), real_path(to))
            {
                moves.push(Move { file, from, to });
            }
        }
        let victim = if exchanges { None } else { self.before_removal(to, flag::OVERWRITTEN)? };
        Ok((victim.is_some() || !moves.is_empty()).then_some(Pending::Rename { moves, victim }))
    }

    fn moved(&mut self, moves: Vec<Move>) -> io::Result<()> {
        let mut folders = Vec::new();
        for Move { file, from, to } in moves {
            match file {
                Some(id) => self.rename(id, |names| {
                    names.retain(|it| *it != from);
                    names.insert(0, to);
                })?,
                None => folders.push((from, to)),
            }
        }
        if !folders.is_empty() {
            self.moves.add(folders);
        }
        Ok(())
    }

    fn linked(&mut self, path: &Path) -> io::Result<()> {
        let (Some((record, _)), Ok(name)) = (self.known(Stat::of_name(path))?, real_path(path))
        else {
            return Ok(());
        };
        self.nameless.forget(record.id);
        self.journal.change(record.id, |record| record.unlinked = f64::NAN)?;
        self.rename(record.id, |names| {
            names.retain(|_| record.unlinked.is_nan());
            names.truncate(MOST_NAMES - 1);
            names.push(name);
        })
    }

    /// A file whose last known name goes keeps that in the report.
    fn rename(&mut self, id: Id, change: impl FnOnce(&mut Vec<PathBuf>)) -> io::Result<()> {
        let mut names = self.names(&self.journal.get(id)?)?;
        change(&mut names);
        if names.is_empty() {
            return Ok(());
        }
        let (names, moves) = (self.journal.store_names(&names)?, self.moves.count);
        self.journal.change(id, |record| (record.names, record.moves) = (names, moves))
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

fn is_surely_new(flags: i32) -> bool {
    let has = |bits| flags & bits == bits;
    has(libc::O_TMPFILE) || has(libc::O_CREAT | libc::O_EXCL)
}
