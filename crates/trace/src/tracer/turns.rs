//! Calls on one name take turns.
//!
//! The tracer looks at a name before a call changes it. If two ranks replaced one file at once, both
//! would seem to have replaced the same old one. The order that this imposes is one that the job could
//! have had anyway.

use std::ffi::OsString;

use super::call::Call;
use super::sys::Tid;

#[derive(Default)]
pub(super) struct Turns {
    /// Last parts of paths, and the threads whose calls on them are under way.
    taken: Vec<(OsString, Tid)>,
    waiting: Vec<Tid>,
}

impl Turns {
    /// If false, the thread stays stopped until [`Self::release`] returns it.
    pub fn take(&mut self, tid: Tid, call: &Call) -> bool {
        let paths = match call {
            Call::Open { path: Some(path), .. } | Call::Unlink(path) | Call::Link(path) => {
                vec![path]
            }
            Call::Rename { from, to, .. } => vec![from, to],
            _ => return true,
        };
        let names: Vec<_> = paths.into_iter().filter_map(|it| it.file_name()).collect();
        let is_free = self.taken.iter().all(|it| !names.contains(&&*it.0));
        match is_free {
            true => self.taken.extend(names.into_iter().map(|it| (it.into(), tid))),
            false => self.waiting.push(tid),
        }
        is_free
    }

    /// Returns the threads that may try again.
    pub fn release(&mut self, tid: Tid) -> Vec<Tid> {
        self.waiting.retain(|&it| it != tid);
        match self.taken.extract_if(.., |it| it.1 == tid).count() {
            0 => Vec::new(),
            _ => std::mem::take(&mut self.waiting),
        }
    }
}
