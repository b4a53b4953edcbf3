//! The calls that begin a life: those that open a file, and those that empty one.

use std::io;
use std::path::{Path, PathBuf};

use super::{Observer, Pending};
use crate::tracer::call::descriptor;
use crate::tracer::inspect::{FileSystem, Stat, name_of, real_path};
use crate::tracer::journal::{Record, flag};
use crate::tracer::sys::Tid;

impl Observer {
    pub(super) fn opened(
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

    pub(super) fn before_truncation(
        &mut self,
        path: PathBuf,
        size: u64,
    ) -> io::Result<Option<Pending>> {
        let Some(before) = Stat::of(&path).ok().filter(Stat::is_file) else { return Ok(None) };
        match self.journal.find(before.inode)? {
            Some(record) if size > before.size => {
                self.journal.change(record.id, |it| it.flags |= flag::SIZED)?;
                // Growing destroys nothing, so it needs a second stop only for a file without a
                // name, which may never be looked at again.
                Ok((before.names == 0).then_some(Pending::Truncate { path, before, size }))
            }
            _ => Ok(Some(Pending::Truncate { path, before, size })),
        }
    }

    pub(super) fn truncated(
        &mut self,
        tid: Tid,
        path: &Path,
        before: Stat,
        size: u64,
    ) -> io::Result<()> {
        match self.journal.find(before.inode)? {
            Some(old) if size == 0 && before.size > 0 => {
                let kept = old.flags & (flag::APPENDED | flag::SYNCHRONOUS);
                self.begin_again(tid, path, &old, &before, |record| record.flags |= kept)
            }
            Some(record) => self.journal.change(record.id, |record| record.size = size),
            None if before.names == 0 => Ok(()),
            None => self.begin(tid, path, Some(before).filter(|_| size > 0), |_| {}).map(drop),
        }
    }
}

pub(super) fn is_surely_new(flags: i32) -> bool {
    let has = |bits| flags & bits == bits;
    has(libc::O_TMPFILE) || has(libc::O_CREAT | libc::O_EXCL)
}
