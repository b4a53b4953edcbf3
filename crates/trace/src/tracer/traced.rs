//! A trace that has just been taken.

use std::io;
use std::process::ExitStatus;

use super::inspect::Stat;
use super::journal::{Record, flag};
use super::observer::Observer;
use crate::{End, File, Files, Job, Medium};

/// The journal of a job that has ended. The files that are left are measured as they are read.
pub struct Traced {
    /// How the command has ended.
    pub status: ExitStatus,
    /// Why the command could not be run, or the trace is not whole.
    pub failure: Option<String>,
    pub(super) job: Job,
    pub(super) observer: Observer,
    /// Seconds from 1970 to the start.
    pub(super) started: f64,
}

impl Files for Traced {
    fn job(&self) -> &Job {
        &self.job
    }

    fn for_each(&self, visit: &mut dyn FnMut(File) -> io::Result<()>) -> io::Result<()> {
        for record in self.observer.journal.records()? {
            self.describe(record?)?.map_or(Ok(()), &mut *visit)?;
        }
        Ok(())
    }
}

impl Traced {
    /// None for a file that was opened for writing, but left as it was.
    fn describe(&self, mut record: Record) -> io::Result<Option<File>> {
        let journal = &self.observer.journal;
        let mut names = match record.is_alive() {
            true => self.observer.names(&record)?,
            false => journal.names(record.names)?,
        };
        if record.is_alive() {
            let look = |(index, name)| {
                Stat::of_name(name).ok().filter(|it| it.inode == record.inode).map(|it| (index, it))
            };
            match names.iter().map(|it| it.as_path()).enumerate().find_map(look) {
                Some((index, stat)) => {
                    names.swap(0, index);
                    record.measure(&stat);
                }
                None => {
                    (record.died, record.flags) = (self.job.duration, record.flags | flag::LOST)
                }
            }
        }
        let is_as_before =
            (record.size, record.modified) == (record.size_before, record.modified_before);
        if record.is(flag::EXISTED) && is_as_before && record.written == 0 {
            return Ok(None);
        }
        let time = |time: f64| (!time.is_nan()).then(|| time.min(self.job.duration));
        let (died, first_name) = (time(record.died), journal.names(record.first_name)?.remove(0));
        let modified = ((record.modified - self.started) * 1e6).round() / 1e6;
        // Shared memory is filled after its name has gone, when nobody looks any more.
        let was_filled_unseen =
            record.is(flag::SIZED | flag::IN_MEMORY) && !record.unlinked.is_nan();
        let has_holes = record.is(flag::COUNTS_BLOCKS) && record.allocated < record.size;
        Ok(Some(File {
            path: names[0].to_string_lossy().into(),
            size: record.size,
            born: record.born,
            died,
            end: died.map(|_| match record.flags {
                _ if record.is(flag::LOST) => End::Lost,
                _ if record.is(flag::OVERWRITTEN) => End::Overwritten,
                _ => End::Deleted,
            }),
            class: None,
            medium: if record.is(flag::IN_MEMORY) { Medium::Memory } else { Medium::Disk },
            pid: record.process as u32,
            process: String::from_utf8_lossy(&record.process_name).trim_end_matches('\0').into(),
            phase: self.job.phases[record.phase as usize].name.clone(),
            syncs: record.syncs,
            modified: Some(modified.min(died.unwrap_or(self.job.duration)).max(record.born)),
            written: self.job.exact.then_some(record.written),
            allocated: (has_holes && !was_filled_unseen).then_some(record.allocated),
            size_before: record.is(flag::EXISTED).then_some(record.size_before),
            born_as: (first_name != names[0]).then(|| first_name.to_string_lossy().into()),
            unlinked: time(record.unlinked),
            hint: (record.hint > 0).then_some(record.hint as u8),
            appended: record.is(flag::APPENDED),
            synchronous: record.is(flag::SYNCHRONOUS),
        }))
    }
}
