//! Batch memory. Fresh pages cost more than writing a batch does, so buffers are reused.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use memmap2::{MmapMut, MmapOptions};

use crate::Error;

const ALIGNMENT: usize = 64;
/// Larger buffers are mapped, so that they take huge pages and go back to the system when freed.
const MAP_FROM_BYTES: usize = 4 << 20;

enum Memory {
    Heap { bytes: Vec<u8>, start: usize },
    Mapped(MmapMut),
}

/// Aligned bytes, which return to their pool when dropped.
pub(crate) struct Buffer {
    memory: Memory,
    len: usize,
    pool: Weak<Pool>,
}

impl Buffer {
    /// A buffer that belongs to no pool.
    pub fn new(len: usize) -> Result<Self, Error> {
        let memory = if len < MAP_FROM_BYTES {
            let bytes = vec![0; len + ALIGNMENT];
            Memory::Heap { start: bytes.as_ptr().align_offset(ALIGNMENT), bytes }
        } else {
            Memory::Mapped(map(len, "a batch")?)
        };
        Ok(Self { memory, len, pool: Weak::new() })
    }
}

/// Zeroed memory that costs nothing until it is written.
pub(crate) fn map(bytes: usize, purpose: &'static str) -> Result<MmapMut, Error> {
    let map = MmapOptions::new().len(bytes).no_reserve_swap().map_anon();
    let map = map.map_err(|cause| Error::Memory { bytes, purpose, cause })?;
    // Only a hint: a kernel without huge pages refuses it.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Ok(map)
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Heap { bytes, start } => &bytes[*start..][..self.len],
            Memory::Mapped(map) => map,
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Heap { bytes, start } => &mut bytes[*start..][..self.len],
            Memory::Mapped(map) => map,
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(pool) = self.pool.upgrade().filter(|pool| pool.is_of_this_process()) else {
            return;
        };
        let memory =
            std::mem::replace(&mut self.memory, Memory::Heap { bytes: Vec::new(), start: 0 });
        let mut idle = pool.idle();
        idle.buffers.push_back((self.len, memory));
        idle.bytes += self.len;
        while idle.bytes > idle.limit
            && let Some((len, _)) = idle.buffers.pop_front()
        {
            idle.bytes -= len;
        }
    }
}

#[derive(Default)]
struct Idle {
    buffers: VecDeque<(usize, Memory)>,
    bytes: usize,
    limit: usize,
}

pub(crate) struct Pool {
    process: u32,
    idle: Mutex<Idle>,
    /// Whether the images of the latest batch differed in size.
    pub is_ragged: AtomicBool,
}

impl Pool {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            process: std::process::id(),
            idle: Mutex::default(),
            is_ragged: false.into(),
        })
    }

    /// After a fork, a lock may be held by a thread that the child does not have.
    pub fn is_of_this_process(&self) -> bool {
        self.process == std::process::id()
    }

    /// Sets how many bytes of idle buffers are kept.
    pub fn keep(&self, limit: usize) {
        self.idle().limit = limit;
    }

    /// A buffer with any content. The last one returned comes first, as it may still be cached.
    pub fn take(self: &Arc<Self>, len: usize) -> Result<Buffer, Error> {
        let reused = {
            let mut idle = self.idle();
            let at = idle.buffers.iter().rposition(|idle| idle.0 == len);
            at.and_then(|at| idle.buffers.remove(at)).inspect(|_| idle.bytes -= len)
        };
        let mut buffer = match reused {
            Some((len, memory)) => Buffer { memory, len, pool: Weak::new() },
            None => Buffer::new(len)?,
        };
        buffer.pool = Arc::downgrade(self);
        Ok(buffer)
    }

    /// The same with at least `len` bytes. Few sizes are used, so that images that differ share them.
    pub fn take_about(self: &Arc<Self>, len: usize) -> Result<Buffer, Error> {
        self.take(len.next_power_of_two())
    }

    fn idle(&self) -> MutexGuard<'_, Idle> {
        forebay_tiers::lock(&self.idle)
    }
}
