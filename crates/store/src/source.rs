//! Reads pieces of a fixed set of objects, through the node cache.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use crate::cache::CachedObject;
use crate::error::Cause;
use crate::{CELL, Cache, Error, Object, Prefetcher, Stop};

/// The files that each reader keeps open. All threads together must stay well below 1,024.
const OPEN_FILES: usize = 8;

/// Numbers a set of objects.
pub trait Catalog: Send + Sync {
    /// The object of this number.
    fn object(&self, number: u32) -> Result<Object, Error>;

    /// The least distance between the starts of two pieces, up to [`CELL`].
    fn cell(&self) -> u64 {
        CELL
    }
}

/// A range of a numbered object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Its object's number.
    pub object: u32,
    /// Where it starts.
    pub offset: u64,
    /// Its bytes.
    pub len: u64,
    /// Whether it goes into the cache once it is fetched.
    pub keep: bool,
}

impl Piece {
    pub(crate) fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.len
    }
}

/// A catalog, and how its objects are read.
pub struct Source {
    pub(crate) catalog: Arc<dyn Catalog>,
    pub(crate) cache: Option<Arc<Cache>>,
    is_slow: bool,
    pub(crate) fetched: AtomicU64,
}

impl Source {
    /// A slow source is prefetched, and kept in `cache` if there is one. Another is read directly.
    pub fn new(catalog: Arc<dyn Catalog>, is_slow: bool, cache: Option<Arc<Cache>>) -> Arc<Self> {
        Arc::new(Self {
            catalog,
            cache: cache.filter(|_| is_slow),
            is_slow,
            fetched: AtomicU64::new(0),
        })
    }

    /// Whether it is worth prefetching.
    pub fn is_slow(&self) -> bool {
        self.is_slow
    }

    /// The cache that it is kept in.
    pub fn cache(&self) -> Option<&Cache> {
        self.cache.as_deref()
    }

    /// The bytes that have come from a slow source, as opposed to the cache.
    pub fn bytes_fetched(&self) -> u64 {
        self.fetched.load(Relaxed)
    }
}

enum Handle {
    Local(Object, File),
    Cached(CachedObject),
}

/// One thread's open files and buffer.
pub struct Reader {
    source: Arc<Source>,
    open: [Option<(u32, Handle)>; OPEN_FILES],
    buffer: Vec<u8>,
    fetched: Bytes,
}

impl Reader {
    /// Opens nothing yet.
    pub fn new(source: Arc<Source>) -> Self {
        Self { source, open: Default::default(), buffer: Vec::new(), fetched: Bytes::new() }
    }

    /// Reads a piece. `turn` is its position in a prefetcher's order, if it has one.
    pub fn read(
        &mut self,
        piece: Piece,
        turn: Option<(&Prefetcher, usize)>,
        stop: &Stop,
    ) -> Result<&[u8], Error> {
        if !self.source.is_slow {
            return self.read_local(piece);
        }
        // While everything is cached, the prefetcher sleeps and costs nothing.
        let is_awake = turn.is_some_and(|(prefetcher, _)| prefetcher.is_awake());
        let mut cached = if is_awake { None } else { self.find(piece) };
        let mut fetched = None;
        if let (None, Some((prefetcher, position))) = (&cached, turn) {
            fetched = prefetcher.take(position, piece);
            if fetched.is_none() {
                cached = self.find(piece);
            }
        }
        if let Some(range) = cached {
            return Ok(&self.buffer[range]);
        }
        self.fetched = fetched.unwrap_or_else(|| self.fetch(piece, stop))?;
        Ok(&self.fetched)
    }

    /// Reads a piece only if it is in the cache.
    pub fn read_cached(&mut self, piece: Piece) -> Option<&[u8]> {
        self.find(piece).map(|range| &self.buffer[range])
    }

    /// Whether a piece seems to be in the cache.
    pub fn is_cached(&mut self, piece: Piece) -> bool {
        self.open_cached(piece.object);
        matches!(&self.open[slot(piece.object)], Some((_, Handle::Cached(it))) if it.has(piece.offset))
    }

    fn open_cached(&mut self, number: u32) {
        let Source { catalog, cache, .. } = &*self.source;
        let open = &mut self.open[slot(number)];
        if open.as_ref().is_none_or(|open| open.0 != number) {
            let cached = cache
                .as_ref()
                .and_then(|it| it.object(catalog.object(number).ok()?.key(), catalog.cell()));
            *open = cached.map(|cached| (number, Handle::Cached(cached)));
        }
    }

    fn find(&mut self, piece: Piece) -> Option<Range<usize>> {
        self.open_cached(piece.object);
        let open = &mut self.open[slot(piece.object)];
        let Some((_, Handle::Cached(cached))) = open else { return None };
        let start = cached.read(piece.offset, piece.len as usize, &mut self.buffer);
        if start.is_none() {
            // The copy may have been deleted and begun again.
            *open = None;
        }
        start.map(|start| start..start + piece.len as usize)
    }

    fn fetch(&self, piece: Piece, stop: &Stop) -> Result<Bytes, Error> {
        let object = self.source.catalog.object(piece.object)?;
        let bytes = object.read(piece.range(), stop)?;
        self.source.fetched.fetch_add(piece.len, Relaxed);
        if let Some(cache) = self.source.cache.as_ref().filter(|_| piece.keep) {
            cache.insert(object.key(), self.source.catalog.cell(), &[(piece.offset, &bytes)]);
        }
        Ok(bytes)
    }

    fn read_local(&mut self, piece: Piece) -> Result<&[u8], Error> {
        let open = &mut self.open[slot(piece.object)];
        let (object, file) = match open.take() {
            Some((number, Handle::Local(object, file))) if number == piece.object => (object, file),
            _ => {
                let object = self.source.catalog.object(piece.object)?;
                let file = File::open(object.location.path());
                let file = file.map_err(|error| Cause::from(error).of("read", &object.location))?;
                (object, file)
            }
        };
        let bytes = room(&mut self.buffer, piece.len as usize);
        object
            .read_from(&file, piece.offset, bytes)
            .map_err(|it| it.of("read", &object.location))?;
        if piece.len < object.size {
            *open = Some((piece.object, Handle::Local(object, file)));
        }
        Ok(bytes)
    }
}

fn slot(object: u32) -> usize {
    object as usize % OPEN_FILES
}

pub(crate) fn room(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        // A fresh zeroed allocation costs nothing until it is written, unlike `resize`.
        *buffer = vec![0; len];
    }
    &mut buffer[..len]
}
