//! Reads objects in blocks, through the node cache, and ahead of any reader that goes straight on.
//!
//! Going straight on is told from the blocks that were read, not from a handle, so it works for
//! `mmap` and for several readers of one file alike.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use forebay_store::{Bytes, CELL, Cache, Error, Key, Object};
use forebay_tiers::lock;

use super::Volume;

/// A file of up to this size is one block, which is also how the loader caches it.
pub(super) const SMALL_FILE: u64 = 8 << 20;
const BLOCK: u64 = 1 << 20;
/// The blocks of one request, and the most that are read ahead.
const SPAN: u64 = 4;
const MOST_AHEAD: u64 = 64;
const MOST_HELD: u64 = 192 << 20;

type Slot = Arc<OnceLock<Result<Bytes, Error>>>;

pub(super) struct Blocks {
    cache: Option<Cache>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// Each with whether it has been read.
    slots: HashMap<(Key, u64), (Slot, bool)>,
    /// Oldest first, with their sizes.
    order: VecDeque<((Key, u64), u64)>,
    bytes: u64,
}

pub(super) enum Origin {
    Nearby,
    /// With whether the cache has kept it.
    Store(bool),
}

fn block_size(object: &Object) -> u64 {
    if object.size <= SMALL_FILE { object.size.max(1) } else { BLOCK }
}

fn extent(object: &Object, number: u64) -> Range<u64> {
    let start = number * block_size(object);
    start..object.size.min(start + block_size(object))
}

impl Held {
    /// A new slot, which the caller must fill. None if there is one.
    fn claim(&mut self, object: &Object, id: (Key, u64)) -> Option<(u64, Slot)> {
        if self.slots.contains_key(&id) {
            return None;
        }
        // Tiny files count for their bookkeeping too.
        let (slot, size) = (Slot::default(), block_size(object).max(4096));
        self.slots.insert(id, (slot.clone(), false));
        self.order.push_back((id, size));
        self.bytes += size;
        while self.bytes > MOST_HELD
            && let Some((oldest, size)) = self.order.pop_front()
        {
            self.slots.remove(&oldest);
            self.bytes -= size;
        }
        Some((id.1, slot))
    }
}

impl Blocks {
    pub fn new(cache: Option<Cache>) -> Self {
        Self { cache, held: Mutex::default() }
    }
}

impl Volume {
    /// The bytes of a range, in pieces, and whether any had to come from the store.
    pub(super) fn read_object(
        self: &Arc<Self>,
        object: &Object,
        range: Range<u64>,
    ) -> Result<(Vec<Bytes>, bool), Error> {
        let (end, size, key) = (range.end.min(object.size), block_size(object), object.key());
        if range.start >= end {
            return Ok((Vec::new(), false));
        } else if self.blocks.cache.is_none() && !object.location.is_remote() {
            return Ok((vec![object.read(range.start..end, &self.stop)?], false));
        }
        let (mut pieces, mut has_missed) = (Vec::new(), false);
        for number in range.start / size..end.div_ceil(size) {
            let (slot, own) = self.start_block(object, key, number);
            has_missed |=
                own.is_some_and(|own| matches!(self.fill(object, key, &[own]), Origin::Store(_)));
            let block = slot.wait().clone();
            // The kernel keeps a small file from here on, and a failure is to be tried again.
            if block.is_err() || size == object.size && end == size {
                lock(&self.blocks.held).slots.remove(&(key, number));
            }
            let Range { start, end: block_end } = extent(object, number);
            pieces.push(block?.slice(
                (range.start.max(start) - start) as usize..(end.min(block_end) - start) as usize,
            ));
        }
        Ok((pieces, has_missed))
    }

    /// Returns the block's slot, and that again if it is the caller's to fill.
    fn start_block(
        self: &Arc<Self>,
        object: &Object,
        key: Key,
        number: u64,
    ) -> (Slot, Option<(u64, Slot)>) {
        let mut held = lock(&self.blocks.held);
        let own = held.claim(object, (key, number));
        let is_read = |back: &u64| {
            number
                .checked_sub(*back)
                .and_then(|it| held.slots.get(&(key, it)))
                .is_some_and(|it| it.1)
        };
        // The kernel's requests overtake each other, so the blocks before may have gaps.
        let run = match (1..=SPAN / 2).any(|back| is_read(&back)) {
            true => 1 + (1..MOST_AHEAD / SPAN).filter(is_read).count() as u64,
            false => 0,
        };
        let Some((slot, was_read)) = held.slots.get_mut(&(key, number)) else {
            return (own.clone().unwrap_or_default().1, own);
        };
        let slot = slot.clone();
        if !std::mem::replace(was_read, true) && run > 0 {
            let count = object.size.div_ceil(block_size(object));
            let end = count.min((number + run * SPAN).next_multiple_of(SPAN));
            let ahead: Vec<_> =
                (number + 1..end).filter_map(|it| held.claim(object, (key, it))).collect();
            for span in ahead.chunk_by(|a, b| a.0 + 1 == b.0 && b.0 % SPAN != 0) {
                let (this, object, span) = (self.clone(), object.clone(), span.to_vec());
                self.background.spawn_fifo(move || {
                    this.fill(&object, key, &span);
                });
            }
        }
        (slot, own)
    }

    /// Fills the slots of adjacent blocks.
    fn fill(&self, object: &Object, key: Key, blocks: &[(u64, Slot)]) -> Origin {
        let cache = self.blocks.cache.as_ref();
        let is_missing = |(number, slot): &&(u64, Slot)| {
            let range = extent(object, *number);
            let cached =
                cache.and_then(|it| it.piece(key, range.start, (range.end - range.start) as usize));
            cached.map(|bytes| slot.set(Ok(bytes))).is_none()
        };
        let missing: Vec<_> = blocks
            .iter()
            .filter(is_missing)
            .map(|(it, slot)| (extent(object, *it), slot))
            .collect();
        let (Some((first, _)), Some((last, _))) = (missing.first(), missing.last()) else {
            return Origin::Nearby;
        };
        let fetched = object.read(first.start..last.end, &self.stop);
        let part = |bytes: &Bytes, range: &Range<u64>| {
            bytes.slice((range.start - first.start) as usize..(range.end - first.start) as usize)
        };
        for (range, slot) in &missing {
            let _ =
                slot.set(fetched.as_ref().map(|bytes| part(bytes, range)).map_err(Clone::clone));
        }
        let Some((cache, bytes)) = cache.zip(fetched.ok()) else { return Origin::Store(false) };
        let parts: Vec<_> =
            missing.iter().map(|(range, _)| (range.start, part(&bytes, range))).collect();
        Origin::Store(cache.insert(
            key,
            CELL,
            &parts.iter().map(|(at, it)| (*at, &it[..])).collect::<Vec<_>>(),
        ))
    }

    /// Brings a small file into the cache, unless it is there or on its way.
    pub(super) fn prefetch(&self, object: &Object) -> Origin {
        let key = object.key();
        if self.blocks.cache.as_ref().is_none_or(|cache| cache.has_piece(key, 0)) {
            return Origin::Nearby;
        }
        let Some(own) = lock(&self.blocks.held).claim(object, (key, 0)) else {
            return Origin::Nearby;
        };
        let origin = self.fill(object, key, &[own]);
        lock(&self.blocks.held).slots.remove(&(key, 0));
        origin
    }
}
