//! The calls that give, change and remove names.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::{Observer, Pending};
use crate::tracer::inspect::{Stat, real_path};
use crate::tracer::journal::{Id, flag};

/// Each change stores all of a file's names again, and a file may be linked thousands of times.
const MOST_NAMES: usize = 16;

pub(in crate::tracer) enum Removal {
    OneName(Id, PathBuf),
    LastName { id: Id, is_watched: bool },
}

pub(in crate::tracer) struct Move {
    /// None for a folder.
    file: Option<Id>,
    from: PathBuf,
    to: PathBuf,
}

impl Observer {
    pub(super) fn before_removal(
        &mut self,
        path: &Path,
        flags: u32,
    ) -> io::Result<Option<Removal>> {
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

    pub(super) fn after_removal(
        &mut self,
        removal: Removal,
        has_succeeded: bool,
    ) -> io::Result<()> {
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

    pub(super) fn before_rename(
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

    pub(super) fn moved(&mut self, moves: Vec<Move>) -> io::Result<()> {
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

    pub(super) fn linked(&mut self, path: &Path) -> io::Result<()> {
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
    pub(super) fn rename(
        &mut self,
        id: Id,
        change: impl FnOnce(&mut Vec<PathBuf>),
    ) -> io::Result<()> {
        let mut names = self.names(&self.journal.get(id)?)?;
        change(&mut names);
        if names.is_empty() {
            return Ok(());
        }
        let (names, moves) = (self.journal.store_names(&names)?, self.moves.count);
        self.journal.change(id, |record| (record.names, record.moves) = (names, moves))
    }
}
