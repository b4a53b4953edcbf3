//! The node's room for sessions and buffers, which all ranks and jobs of a user share.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use forebay_tiers::{Class, Config, Existing, Lock, Memory, Place, available_bytes, entries};

use super::{Buffer, Session};
use crate::error::{Error, Local, Result};

const SESSIONS: &str = "sessions";
const SPILLS: &str = "spills";
/// Kept free for the sessions' small files.
const HEADROOM: u64 = 1 << 20;
/// NCCL and DataLoader need tmpfs too. Unless the user sets a limit they get a quarter, up to this.
const MOST_LEFT_TO_OTHERS: u64 = 4 << 30;
/// A session without its set-up is not being made any more after this long.
const SETTING_UP: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Tier {
    pub memory: Place,
    disk: Place,
}

impl Tier {
    pub fn new(config: &Config) -> Self {
        Self { memory: config.place(Class::Scratch), disk: config.place(Class::Checkpoint) }
    }

    /// The folders of a new session and of its buffers on disk.
    pub fn folders(&self, name: &str) -> Result<(PathBuf, PathBuf)> {
        let room = self.memory.create().and_then(|()| available_bytes(&self.memory.path));
        let place = if room.is_ok_and(|room| room >= HEADROOM) { &self.memory } else { &self.disk };
        place.create().at("create", &place.path)?;
        Ok((place.path.join(SESSIONS).join(name), self.disk.path.join(SPILLS).join(name)))
    }

    pub fn sessions(&self) -> impl Iterator<Item = Session> {
        let own = [&self.memory, &self.disk].into_iter().filter(|place| place.is_own());
        own.flat_map(|place| entries(&place.path.join(SESSIONS))).map(|folder| Session { folder })
    }

    /// Deletes what was left half made, and buffers on disk whose memory tier is gone.
    pub fn sweep(&self) {
        let mut names = Vec::new();
        for session in self.sessions() {
            match session.setup().is_none() && session.age() > SETTING_UP {
                true => session.remove(),
                false => names.extend(session.folder.file_name().map(PathBuf::from)),
            }
        }
        for spill in entries(&self.disk.path.join(SPILLS)).filter(|_| self.disk.is_own()) {
            // A container with a memory tier of its own may share the disk.
            if !names.iter().any(|name| spill.ends_with(name)) && Lock::is_free(&spill) {
                let _ = fs::remove_dir_all(spill);
            }
        }
    }

    /// Frees the memory of dead trainers that is only kept in case they come back.
    pub fn reclaim(&self) {
        let dead = self.sessions().filter(|it| it.status().is_trainer_gone && !it.owes());
        dead.for_each(|session| session.remove());
    }

    /// How many more bytes fit the memory.
    pub fn room(&self) -> u64 {
        let sessions = entries(&self.memory.path.join(SESSIONS)).map(|folder| Session { folder });
        let files = sessions.flat_map(|it| it.buffers().collect::<Vec<_>>());
        let sizes =
            files.filter_map(|it| fs::metadata(it).ok()).map(|it| (it.len(), it.blocks() * 512));
        let (promised, filled) = sizes.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let (free, memory) =
            (available_bytes(&self.memory.path).unwrap_or(0), Memory::measure(filled));
        let left_to_others = match self.memory.limit {
            Some(_) => HEADROOM,
            None => ((free + filled) / 4).clamp(HEADROOM, MOST_LEFT_TO_OTHERS),
        };
        let possible = free.saturating_sub(left_to_others).min(memory.free / 4 * 3) + filled;
        possible.min(self.memory.limit.unwrap_or(memory.total / 2)).saturating_sub(promised)
    }

    /// None unless that leaves `spare` bytes of room.
    pub fn in_memory(
        &self,
        path: PathBuf,
        size: usize,
        spare: u64,
        threads: usize,
    ) -> Option<Buffer> {
        let capacity = Buffer::capacity_for(size) as u64;
        let file = {
            let _turn = File::open(&self.memory.path).and_then(Lock::wait_for).ok()?;
            let fits = path.starts_with(&self.memory.path) && capacity + spare <= self.room();
            fits.then(|| create(&self.memory, &path, capacity).ok())??
        };
        Buffer::allocate(&file, path, false, threads).ok()
    }

    /// `path` lies in a folder that is [held](Self::hold).
    pub fn on_disk(&self, path: PathBuf, size: usize, threads: usize) -> Result<Buffer> {
        let capacity = Buffer::capacity_for(size) as u64;
        let allocate = || {
            let files = entries(&self.disk.path.join(SPILLS)).flat_map(|spill| entries(&spill));
            let used: u64 = files.filter_map(|it| Some(fs::metadata(it).ok()?.len())).sum();
            if let Some(limit) = self.disk.limit.filter(|&limit| used + capacity > limit) {
                return Err(io::Error::other(format!("its limit is {}", si(limit))));
            }
            Buffer::allocate(&create(&self.disk, &path, capacity)?, path, true, threads)
        };
        allocate().map_err(|cause| {
            Error::Failed(format!(
                "{} fit neither the scratch tier {}, which has room for {}, nor the checkpoint \
                 tier {}: {cause}",
                si(capacity),
                self.memory.path.display(),
                si(self.room()),
                self.disk.path.display()
            ))
        })
    }

    /// Makes a session's folder on disk, which is safe from sweeps while the file is open.
    pub fn hold(&self, spill: &Path) -> Result<File> {
        let hold = || {
            self.disk.create()?;
            fs::create_dir_all(spill)?;
            File::open(spill).and_then(|folder| folder.lock_shared().map(|()| folder))
        };
        hold().at("create", spill)
    }
}

fn si(bytes: u64) -> impl std::fmt::Display {
    ByteSize(bytes).display().si()
}

fn create(place: &Place, path: &Path, len: u64) -> io::Result<File> {
    let file = place.open(path, Existing::Refuse)?;
    file.set_len(len).map(|()| file).inspect_err(|_| drop(fs::remove_file(path)))
}
