//! The saves that a trainer keeps in memory, and the reuse of their buffers.

use std::collections::VecDeque;
use std::fs::File;
use std::path::PathBuf;
use std::thread::JoinHandle;

use crate::error::Result;
use crate::memory::{Buffer, Session, Tier};

pub(crate) struct Versions {
    tier: Tier,
    session: Session,
    spill: PathBuf,
    spill_hold: Option<File>,
    most: usize,
    threads: usize,
    /// Oldest first.
    kept: VecDeque<Version>,
    /// Buffers that the save under way may take.
    free: Vec<Buffer>,
    /// Buffers for the next save, whose pages are being fetched.
    coming: Option<JoinHandle<Vec<Buffer>>>,
    made: u64,
}

pub(crate) struct Version {
    pub sequence: u64,
    pub is_persisted: bool,
    /// Each with the size of the file in it.
    pub buffers: Vec<(Buffer, usize)>,
}

impl Versions {
    pub fn new(tier: Tier, session: Session, spill: PathBuf, most: usize, threads: usize) -> Self {
        let (kept, free) = (VecDeque::new(), Vec::new());
        Self {
            tier,
            session,
            spill,
            spill_hold: None,
            most,
            threads,
            kept,
            free,
            coming: None,
            made: 0,
        }
    }

    /// False while every place is taken by a save that is owed to storage.
    pub fn make_room(&mut self) -> Result<bool> {
        self.collect();
        Ok(self.kept.len() < self.most || self.evict(|_| true)?)
    }

    /// None until an owed save has left its memory to this one. What would not fit even then goes
    /// to disk.
    pub fn reserve(&mut self, size: usize) -> Result<Option<Buffer>> {
        let in_memory = |version: &Version| -> usize {
            version.buffers.iter().filter(|it| !it.0.is_on_disk).map(|it| it.0.len()).sum()
        };
        loop {
            if let Some(buffer) = self.reuse(size, false).or_else(|| self.allocate(size)) {
                return Ok(Some(buffer));
            }
            let own: usize = self.kept.iter().map(in_memory).sum();
            let capacity = Buffer::capacity_for(size) as u64;
            if own == 0 || self.tier.room() + (own as u64) < capacity {
                break;
            } else if !self.evict(|version| in_memory(version) > 0)? {
                return Ok(None);
            }
        }
        if let Some(buffer) = self.reuse(size, true) {
            return Ok(Some(buffer));
        }
        if self.spill_hold.is_none() {
            self.spill_hold = Some(self.tier.hold(&self.spill)?);
        }
        let name = self.next_name();
        self.tier.on_disk(self.spill.join(name), size, self.threads).map(Some)
    }

    /// Tells whether the next save will have to wait for storage.
    pub fn add(&mut self, version: Version, local_ranks: usize) -> bool {
        let in_memory = version.buffers.iter().filter(|it| !it.0.is_on_disk);
        let sizes: Vec<_> = in_memory.map(|it| it.1).collect();
        self.kept.push_back(version);
        self.free.clear();
        if self.kept.len() < self.most {
            // The node's other ranks need their first buffers more than this one needs a second.
            let spare = (sizes.iter().sum::<usize>() * (local_ranks - 1)) as u64;
            let names: Vec<_> = sizes.iter().map(|_| self.next_name()).collect();
            let (tier, folder, threads) =
                (self.tier.clone(), self.session.folder.clone(), self.threads);
            let allocate =
                move |(name, size)| tier.in_memory(folder.join(name), size, spare, threads);
            let allocate = move || names.into_iter().zip(sizes).map_while(allocate).collect();
            self.coming = std::thread::Builder::new().spawn(allocate).ok();
        }
        self.kept.len() >= self.most
    }

    /// Whether the job of this number belongs to a version.
    pub fn has(&self, sequence: u64) -> bool {
        self.kept.iter().any(|version| version.sequence == sequence)
    }

    /// Waits for the buffers that are coming.
    pub fn collect(&mut self) {
        self.free.extend(self.coming.take().and_then(|it| it.join().ok()).into_iter().flatten());
    }

    /// Frees the oldest of these versions that storage is not owed.
    fn evict(&mut self, is_wanted: impl Fn(&Version) -> bool) -> Result<bool> {
        let settled = self.session.status().settled;
        let may_go = |it: &Version| is_wanted(it) && (!it.is_persisted || it.sequence <= settled);
        let Some(place) = self.kept.iter().position(may_go) else { return Ok(false) };
        self.session.remove_job(self.kept[place].sequence)?;
        let buffers = self.kept.remove(place).into_iter().flat_map(|it| it.buffers);
        self.free.extend(buffers.map(|it| it.0).filter(Buffer::is_reusable));
        Ok(true)
    }

    fn reuse(&mut self, size: usize, is_on_disk: bool) -> Option<Buffer> {
        let suits = |it: &(usize, &Buffer)| it.1.is_on_disk == is_on_disk && it.1.suits(size);
        let (place, _) = self.free.iter().enumerate().filter(suits).min_by_key(|it| it.1.len())?;
        Some(self.free.swap_remove(place))
    }

    fn allocate(&mut self, size: usize) -> Option<Buffer> {
        let path = self.session.folder.clone().join(self.next_name());
        self.tier.in_memory(path.clone(), size, 0, self.threads).or_else(|| {
            self.free.retain(|buffer| buffer.is_on_disk);
            self.tier.reclaim();
            self.tier.in_memory(path, size, 0, self.threads)
        })
    }

    fn next_name(&mut self) -> String {
        self.made += 1;
        Session::buffer_name(self.made)
    }
}

/// The saves are the persister's to free.
impl Drop for Versions {
    fn drop(&mut self) {
        self.kept.iter_mut().flat_map(|it| &mut it.buffers).for_each(|it| it.0.owner = None);
    }
}
