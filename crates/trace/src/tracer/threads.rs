//! The job's threads, and the processes that they belong to.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use super::sys::Tid;

#[derive(Clone, Copy)]
pub(super) struct Process {
    pub id: Tid,
    pub name: [u8; 16],
}

/// The job's threads. Their processes are looked up when they are first needed.
#[derive(Default)]
pub(super) struct Threads(HashMap<Tid, Option<Process>>);

impl Threads {
    /// For a new thread, or one that runs a new program.
    pub fn reset(&mut self, tid: Tid) {
        self.0.insert(tid, None);
    }

    pub fn remove(&mut self, tid: Tid) {
        self.0.remove(&tid);
    }

    pub fn process(&mut self, tid: Tid) -> Option<Process> {
        let known = self.0.entry(tid).or_default();
        *known = known.or_else(|| look_up(tid));
        *known
    }

    pub fn processes(&mut self) -> BTreeSet<Tid> {
        // A thread can end before its parent's fork is reported.
        self.0.retain(|&tid, known| {
            *known = known.or_else(|| look_up(tid));
            known.is_some()
        });
        self.0.values().flatten().map(|it| it.id).collect()
    }
}

/// None unless this process traces the thread: its id may have gone to a stranger.
fn look_up(tid: Tid) -> Option<Process> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field =
        |name| status.lines().find_map(|it| it.strip_prefix(name)?.trim().parse::<Tid>().ok());
    let is_ours = Path::new(&format!("/proc/self/task/{}", field("TracerPid:")?)).exists();
    let (id, mut name) = (field("Tgid:").filter(|_| is_ours)?, [0; 16]);
    let text = fs::read(format!("/proc/{id}/comm")).ok()?;
    name.iter_mut().zip(text.trim_ascii_end()).for_each(|(to, from)| *to = *from);
    Some(Process { id, name })
}
