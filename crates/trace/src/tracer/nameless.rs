//! Files that have lost their name, or never had one, and live until nobody has them open or mapped.
//!
//! Trapping `close` would slow down every read of a dataset, so inotify tells when such a file is
//! freed. By then its size is gone too. So while it can still grow, the tracer holds it as well, and
//! lets go, after a last look, once no process of the job has a descriptor for it.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::call::descriptor;
use super::inspect::{Handle, Inode, Stat};
use super::journal::{Id, Journal, Record, flag};
use super::threads::Threads;

/// Searches through all descriptors of the job may take this long, and a hundredth of the time.
const SEARCH_ALLOWANCE: Duration = Duration::from_millis(100);

struct Watched {
    id: Id,
    inode: Inode,
    /// Our hold, and a descriptor of the job's.
    held: Option<(Handle, PathBuf)>,
    /// Whether a descriptor that we do not know of may still write to it.
    needs_search: bool,
    last_seen: f64,
}

pub(super) struct Nameless {
    inotify: OwnedFd,
    watched: HashMap<i32, Watched>,
    watches: HashMap<Id, i32>,
    start: Instant,
    searching: Duration,
}

impl Nameless {
    pub fn new(start: Instant) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .map_err(|error| io::Error::other(format!("cannot use inotify: {error}")))?;
        let (watched, watches) = Default::default();
        Ok(Self { inotify, watched, watches, start, searching: Duration::ZERO })
    }

    /// Starts to watch a file that `path` still leads to. False if the kernel refuses.
    pub fn watch(&mut self, record: &Record, path: &Path) -> bool {
        let Ok(watch) = inotify::add_watch(&self.inotify, path, WatchFlags::DELETE_SELF) else {
            return false;
        };
        // DataLoader makes shared memory of a fixed size for each batch. On NFS, a hold would keep a
        // hidden name in the folder, and the job could not remove that.
        let may_grow = record.is(flag::COUNTS_BLOCKS) && !record.is(flag::SIZED | flag::IN_MEMORY);
        let writer = descriptor(record.writer[0], record.writer[1]);
        let held = may_grow.then(|| hold(writer, record.inode)).flatten();
        let (id, inode, last_seen) = (record.id, record.inode, self.start.elapsed().as_secs_f64());
        self.watched.insert(watch, Watched { id, inode, held, needs_search: may_grow, last_seen });
        self.watches.insert(id, watch);
        true
    }

    /// For a file that has a name after all, or whose life has ended otherwise.
    pub fn forget(&mut self, id: Id) {
        if let Some(watch) = self.watches.remove(&id) {
            self.watched.remove(&watch);
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    /// Gives the watch to the next life of the same inode.
    pub fn pass_on(&mut self, from: Id, to: Id) {
        if let Some(watch) = self.watches.remove(&from) {
            self.watched.entry(watch).and_modify(|it| it.id = to);
            self.watches.insert(to, watch);
        }
    }

    /// The files that the kernel has freed since the last call.
    pub fn take_dead(&mut self) -> Vec<Id> {
        let (mut buffer, mut dead) = ([MaybeUninit::uninit(); 4096], Vec::new());
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        while !self.watched.is_empty()
            && let Ok(event) = events.next()
        {
            if event.events().contains(ReadFlags::DELETE_SELF) {
                dead.extend(self.watched.remove(&event.wd()).map(|it| it.id));
            }
        }
        dead.iter().for_each(|id| _ = self.watches.remove(id));
        dead
    }

    /// Lets go of the files whose descriptors are closed, and notes their sizes.
    pub fn release_closed(&mut self, journal: &mut Journal) -> io::Result<()> {
        let now = self.start.elapsed().as_secs_f64();
        for it in self.watched.values_mut() {
            let is_closed = |(_, theirs): &mut (Handle, PathBuf)| !leads_to(theirs, it.inode);
            if let Some((ours, _)) = it.held.take_if(is_closed) {
                let stat = Stat::of(&ours.path());
                journal.change(it.id, |record| stat.iter().for_each(|it| record.measure(it)))?;
                (it.needs_search, it.last_seen) = (true, now);
            }
        }
        Ok(())
    }

    /// Looks for descriptors of the files that have outlived the known one: copies, or a child's.
    pub fn search(&mut self, threads: &mut Threads, only: Option<Id>) {
        let (start, allowed) = (Instant::now(), SEARCH_ALLOWANCE + self.start.elapsed() / 100);
        let only = only.map(|id| self.watches.get(&id));
        if self.searching > allowed || only == Some(None) {
            return;
        }
        let is_wanted = |it: &&mut Watched| it.held.is_none() && it.needs_search;
        let wanted: Vec<_> = match only.flatten() {
            Some(watch) => self.watched.get_mut(watch).filter(is_wanted).into_iter().collect(),
            None => self.watched.values_mut().filter(is_wanted).collect(),
        };
        let mut wanted: HashMap<_, _> = wanted.into_iter().map(|it| (it.inode, it)).collect();
        if wanted.is_empty() {
            return;
        }
        wanted.values_mut().for_each(|it| it.needs_search = false);
        let folders = threads.processes().into_iter().map(|it| format!("/proc/{it}/fd"));
        for theirs in folders.flat_map(|it| forebay_tiers::entries(it.as_ref())) {
            if let Some(it) = Stat::of(&theirs).ok().and_then(|stat| wanted.remove(&stat.inode)) {
                it.held = hold(theirs, it.inode);
            }
        }
        self.searching += start.elapsed();
    }

    /// Once the job has ended: those whose end was never told, and when they were last seen.
    pub fn take_rest(&mut self) -> Vec<(Id, f64)> {
        self.watched.drain().map(|(_, it)| (it.id, it.last_seen)).collect()
    }
}

fn leads_to(path: &Path, inode: Inode) -> bool {
    Stat::of(path).is_ok_and(|it| it.inode == inode)
}

fn hold(theirs: PathBuf, inode: Inode) -> Option<(Handle, PathBuf)> {
    Some((Handle::of(&theirs).ok().filter(|ours| leads_to(&ours.path(), inode))?, theirs))
}
