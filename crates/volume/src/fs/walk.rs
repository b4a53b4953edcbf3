//! Fetches a tree of small files into the cache once a job has begun to read it, in any order.
//!
//! The tree is the deepest folder that holds the last few files that missed the cache. Each file that
//! the job reads earns the walk some hundred more, so a glance at a huge bucket costs little.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use forebay_tiers::lock;

use super::Volume;
use super::blocks::{Origin, SMALL_FILE};
use super::error::Result;
use super::tree::{Body, Ino};

const MISSES_TO_START: usize = 8;
const CREDIT_PER_READ: usize = 256;
const MOST_CREDIT: usize = 100_000;
/// Each has one request under way.
const MOST_WORKERS: usize = 48;
/// Folders are listed first until so many files are waiting.
const ENOUGH_FILES: usize = 4096;
/// Of the cache's limit. Beyond that the walk would evict what it has fetched.
const SHARE: f64 = 0.75;

pub(super) struct Walk {
    budget: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The folders above each of the last misses.
    misses: VecDeque<Vec<Ino>>,
    root: Option<Ino>,
    /// Each with the last slot that was taken from it.
    folders: VecDeque<(Ino, u64)>,
    files: VecDeque<Ino>,
    credit: usize,
    bytes: u64,
    workers: usize,
}

enum Task {
    Folder(Ino, u64),
    File(Ino),
}

impl Walk {
    pub fn new(cache_limit: u64) -> Self {
        Self { budget: (cache_limit as f64 * SHARE) as u64, state: Mutex::default() }
    }
}

impl Volume {
    /// A job has begun to read a small file.
    pub(super) fn note_small_read(self: &Arc<Self>, ino: Ino, has_missed: bool) {
        let trail = has_missed.then(|| self.tree().trail(ino).ok()).flatten();
        let mut state = lock(&self.walk.state);
        state.credit = MOST_CREDIT.min(state.credit + CREDIT_PER_READ);
        if let Some(mut trail) = trail {
            trail.pop();
            state.misses.push_back(trail.clone());
            if state.misses.len() >= MISSES_TO_START {
                for other in &state.misses {
                    trail.truncate(trail.iter().zip(other).take_while(|(a, b)| a == b).count());
                }
                state.misses.pop_front();
                if let Some(&root) =
                    trail.last().filter(|_| state.root.is_none_or(|it| !trail.contains(&it)))
                {
                    (state.root, state.folders, state.files, state.bytes) =
                        (Some(root), [(root, 0)].into(), [].into(), 0);
                }
            }
        }
        self.hire(&mut state);
    }

    fn hire(self: &Arc<Self>, state: &mut State) {
        let tasks = (state.folders.len() + state.files.len()).min(state.credit);
        while state.bytes < self.walk.budget && state.workers < tasks.min(MOST_WORKERS) {
            let this = self.clone();
            if std::thread::Builder::new()
                .name("forebay-walk".into())
                .spawn(move || this.work())
                .is_err()
            {
                return;
            }
            state.workers += 1;
        }
    }

    fn work(self: &Arc<Self>) {
        while let Some(task) = self.next_task() {
            // Whoever needs what has failed will try again, and report it.
            let _ = match task {
                Task::Folder(ino, slot) => self.walk_folder(ino, slot),
                Task::File(ino) => self.walk_file(ino),
            };
        }
    }

    fn next_task(&self) -> Option<Task> {
        let mut state = lock(&self.walk.state);
        let task = match state.credit > 0 && state.bytes < self.walk.budget {
            true if state.files.len() < ENOUGH_FILES && !state.folders.is_empty() => {
                state.folders.pop_front().map(|(ino, slot)| Task::Folder(ino, slot))
            }
            true => state.files.pop_front().map(Task::File),
            false => None,
        };
        match task {
            Some(_) => state.credit -= 1,
            None => state.workers -= 1,
        }
        task
    }

    fn walk_folder(self: &Arc<Self>, ino: Ino, slot: u64) -> Result<()> {
        self.list_after(ino, slot)?;
        let mut tree = self.tree();
        let found: Vec<_> = tree
            .folder(ino)?
            .by_slot
            .range(slot + 1..)
            .take(ENOUGH_FILES)
            .map(|(&a, &b)| (a, b))
            .collect();
        let (mut folders, mut files) =
            (Vec::from_iter(found.last().map(|last| (ino, last.0))), Vec::new());
        for (_, child) in found {
            match &tree.node(child)?.body {
                Body::Folder(_) => folders.push((child, 0)),
                Body::File(file) => {
                    files.extend((1..=SMALL_FILE).contains(&file.size).then_some(child))
                }
            }
        }
        drop(tree);
        let mut state = lock(&self.walk.state);
        state.folders.extend(folders);
        state.files.extend(files);
        self.hire(&mut state);
        Ok(())
    }

    fn walk_file(&self, ino: Ino) -> Result<()> {
        if let Some(object) = self.object(ino)? {
            // A file takes whole pages of the cache, and counts if it was there already.
            let bytes = match self.prefetch(&object) {
                Origin::Store(false) => self.walk.budget / 16,
                _ => object.size.next_multiple_of(4096) + 4096,
            };
            lock(&self.walk.state).bytes += bytes;
        }
        Ok(())
    }
}
