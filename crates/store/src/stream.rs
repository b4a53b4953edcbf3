//! Reads one object from start to end, with its next blocks already on their way.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use crate::{Catalog, Error, Object, Order, Piece, Planned, Prefetcher, Source, Stop};

const BLOCK: u64 = 2 << 20;
const MEMORY: u64 = 16 * BLOCK;

/// A sequential reader that goes past the cache. A store's failure comes wrapped in an I/O error.
pub struct Stream {
    blocks: Arc<Blocks>,
    prefetcher: Prefetcher,
    stop: Stop,
    offset: u64,
    current: Option<(usize, bytes::Bytes)>,
}

struct Blocks(Object);

impl Catalog for Blocks {
    fn object(&self, _: u32) -> Result<Object, Error> {
        Ok(self.0.clone())
    }
}

impl Blocks {
    fn block(&self, number: usize) -> Piece {
        let offset = number as u64 * BLOCK;
        Piece { object: 0, offset, len: BLOCK.min(self.0.size - offset), keep: false }
    }
}

impl Order for Blocks {
    fn positions(&self) -> std::ops::Range<usize> {
        0..self.0.size.div_ceil(BLOCK) as usize
    }

    fn piece(&self, position: usize) -> Option<Planned> {
        Some(Planned { piece: self.block(position), rank: position })
    }
}

impl Stream {
    /// Fetches nothing until it is read.
    pub fn new(object: Object, stop: &Stop) -> Self {
        let blocks = Arc::new(Blocks(object));
        let prefetcher =
            Prefetcher::new(Source::new(blocks.clone(), true, None), blocks.clone(), MEMORY, stop);
        Self { blocks, prefetcher, stop: stop.clone(), offset: 0, current: None }
    }
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.offset >= self.blocks.0.size {
            return Ok(0);
        }
        let number = (self.offset / BLOCK) as usize;
        let (_, block) = match self.current.take().filter(|current| current.0 == number) {
            Some(current) => self.current.insert(current),
            None => {
                let piece = self.blocks.block(number);
                let block = self.prefetcher.take(number, piece);
                let block = block.unwrap_or_else(|| self.blocks.0.read(piece.range(), &self.stop));
                self.current.insert((number, block.map_err(io::Error::other)?))
            }
        };
        let len = (&block[(self.offset % BLOCK) as usize..]).read(out)?;
        self.offset += len as u64;
        Ok(len)
    }
}

impl Seek for Stream {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(step) => self.offset.checked_add_signed(step),
            SeekFrom::End(step) => self.blocks.0.size.checked_add_signed(step),
        };
        self.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}
