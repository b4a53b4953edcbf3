//! Images that are written once into one large mapping, and then read by any thread.
//!
//! It takes no lock, so that it stays usable in a child that was forked during a write.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use forebay_image::{Size, View};
use memmap2::MmapRaw;

use crate::Error;

const HEADER: usize = size_of::<Size>();
/// Lets the vector kernels read past the last row.
const SLACK: usize = 32;

pub(super) struct Arena {
    memory: MmapRaw,
    used: AtomicUsize,
    /// For each sample, where its pixels start, just after its size; zero until they are there.
    starts: Vec<AtomicUsize>,
}

impl Arena {
    /// What it takes besides pixels, at most, to keep the share of one of `ranks`.
    pub fn overhead(samples: usize, ranks: usize) -> usize {
        samples * size_of::<usize>() + samples / ranks * (HEADER + SLACK + align_of::<Size>())
    }

    pub fn new(samples: usize, bytes: usize) -> Result<Self, Error> {
        let memory = crate::buffer::map(bytes, "the decoded cache")?.into();
        let starts = std::iter::repeat_with(AtomicUsize::default).take(samples).collect();
        Ok(Self { memory, used: AtomicUsize::new(0), starts })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn has_room_for(&self, size: Size) -> bool {
        self.used() + entry_bytes(size) <= self.memory.len()
    }

    pub fn get(&self, sample: usize) -> Option<View<'_, u8>> {
        let start = Some(self.starts[sample].load(Acquire)).filter(|&start| start != 0)?;
        // SAFETY: `insert` published this entry after writing it, and nothing writes it again.
        unsafe {
            let pixels = self.memory.as_ptr().add(start);
            let size = pixels.sub(HEADER).cast::<Size>().read();
            Some(View::new(std::slice::from_raw_parts(pixels, 3 * size.area() + SLACK), size))
        }
    }

    /// Keeps a copy of `image`, if there is room.
    pub fn insert(&self, sample: usize, image: View<u8>) {
        let size = image.size();
        let grown = |used| Some(used + entry_bytes(size)).filter(|&end| end <= self.memory.len());
        let Ok(offset) = self.used.fetch_update(Relaxed, Relaxed, grown) else { return };
        // SAFETY: this thread alone was given these bytes, which lie aligned within the mapping.
        let pixels = unsafe {
            let entry = self.memory.as_mut_ptr().add(offset);
            entry.cast::<Size>().write(size);
            std::slice::from_raw_parts_mut(entry.add(HEADER), 3 * size.area())
        };
        for (y, row) in pixels.chunks_exact_mut(3 * size.width).enumerate() {
            row.copy_from_slice(image.row(y));
        }
        self.starts[sample].store(offset + HEADER, Release);
    }
}

fn entry_bytes(size: Size) -> usize {
    (HEADER + 3 * size.area() + SLACK).next_multiple_of(align_of::<Size>())
}
