//! Reads samples whose order is known beforehand.

mod in_order;

use std::ops::Range;
use std::sync::Arc;

use forebay_store::{Bytes, Order, Piece, Planned, Prefetcher, Reader, Stop};
pub use in_order::Fields;

use crate::Dataset;
use crate::error::Fault;

pub(crate) const MAX_SAMPLE_BYTES: u64 = 2 << 30;
const PREFETCH_BYTES: u64 = 128 << 20;
/// Below this, a request for each sample costs far more than the bytes do.
const TINY_SAMPLE_BYTES: u64 = 32 << 10;
/// A selection of less than one row in this many is not worth its neighbours.
const SPARSEST_SELECTION: usize = 20;
/// Why a sample's bytes cannot be had.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// It concerns this sample alone.
    #[error("{0}")]
    Sample(String),
    /// The store has failed, so other samples would too.
    #[error(transparent)]
    Store(forebay_store::Error),
    /// The dataset cannot be read like this.
    #[error(transparent)]
    Dataset(crate::Error),
}

impl From<forebay_store::Error> for ReadError {
    fn from(error: forebay_store::Error) -> Self {
        if error.is_of_one_object() { Self::Sample(error.cause) } else { Self::Store(error) }
    }
}

/// A row to read.
#[derive(Clone, Copy)]
pub struct Need {
    /// Its number.
    pub row: usize,
    /// Whether the node cache should keep it.
    pub keep: bool,
}

type RowAt = dyn Fn(usize, usize) -> Option<Need> + Send + Sync;

struct Plan {
    dataset: Dataset,
    fields: Vec<usize>,
    positions: Range<usize>,
    row_at: Box<RowAt>,
    wants_neighbours: bool,
}

impl Order for Plan {
    fn positions(&self) -> Range<usize> {
        self.positions.start * self.fields.len()..self.positions.end * self.fields.len()
    }

    fn piece(&self, position: usize) -> Option<Planned> {
        let field = self.fields[position % self.fields.len()];
        let Need { row, keep } = (self.row_at)(position / self.fields.len(), field)?;
        let piece =
            self.dataset.index().piece(row, field).filter(|it| it.len <= MAX_SAMPLE_BYTES)?;
        Some(Planned { piece: Piece { keep: keep && piece.keep, ..piece }, rank: row })
    }

    fn neighbours(&self, of: Planned, span: Range<u64>) -> Vec<Piece> {
        let (index, mut pieces) = (self.dataset.index(), Vec::new());
        let mut add = |row: usize| {
            let (before, own) =
                (pieces.len(), self.fields.iter().filter_map(|&field| index.piece(row, field)));
            pieces
                .extend(own.filter(|it| it.object == of.piece.object && span.contains(&it.offset)));
            pieces.len() > before
        };
        if self.wants_neighbours && of.piece.keep {
            (of.rank..index.len()).find(|&row| !add(row));
            (0..of.rank).rfind(|&row| !add(row));
        }
        pieces.sort_unstable_by_key(|piece| piece.offset);
        pieces
    }
}

/// The stored fields of a sequence of rows. Dropping it ends its requests.
pub struct Feed {
    plan: Arc<Plan>,
    prefetcher: Option<Prefetcher>,
    stop: Stop,
}

/// One thread's means of reading.
pub struct SampleReader {
    reader: Reader,
    unpacked: Bytes,
}

impl Dataset {
    /// Prepares to read `fields` at each of `positions`. `row_at` gives the row at a position, or
    /// none if that field of it will not be needed. `keeps_all` says that every row is to be kept.
    pub fn feed(
        &self,
        fields: Vec<usize>,
        positions: Range<usize>,
        row_at: impl Fn(usize, usize) -> Option<Need> + Send + Sync + 'static,
        keeps_all: bool,
        stop: &Stop,
    ) -> Feed {
        let (index, source) = (self.index(), &self.opened.source);
        let wants_neighbours = source.cache().filter(|_| keeps_all).is_some_and(|cache| {
            let bytes: u64 = index.objects.sizes.values().iter().sum();
            bytes < TINY_SAMPLE_BYTES * index.len() as u64
                && bytes <= cache.limit() / 2
                && self.len() * SPARSEST_SELECTION >= index.len()
        });
        let plan = Arc::new(Plan {
            dataset: self.clone(),
            fields,
            positions,
            row_at: Box::new(row_at),
            wants_neighbours,
        });
        let prefetcher = (source.is_slow() && !index.meta.is_embedded)
            .then(|| Prefetcher::new(source.clone(), plan.clone(), PREFETCH_BYTES, stop));
        Feed { plan, prefetcher, stop: stop.clone() }
    }

    /// Whether all stored fields of a row seem to be in the node cache.
    pub fn is_cached(&self, reader: &mut SampleReader, row: usize) -> bool {
        let mut pieces =
            (0..self.meta().stored.len()).filter_map(|field| self.index().piece(row, field));
        pieces.all(|piece| reader.reader.is_cached(piece))
    }

    /// What one thread needs in order to read.
    pub fn reader(&self) -> SampleReader {
        SampleReader { reader: Reader::new(self.opened.source.clone()), unpacked: Bytes::new() }
    }
}

impl Feed {
    /// The nth of its fields, or none if the row lacks it. A row that is read out of turn has no
    /// position. The bytes are those of the version that was listed.
    pub fn read<'a>(
        &self,
        reader: &'a mut SampleReader,
        position: Option<usize>,
        need: Need,
        nth: usize,
    ) -> Result<Option<&'a [u8]>, ReadError> {
        let Plan { dataset, fields, .. } = &*self.plan;
        let index = dataset.index();
        let Some(piece) = index.piece(need.row, fields[nth]) else { return Ok(None) };
        let piece = Piece { keep: need.keep && piece.keep, ..piece };
        if piece.len > MAX_SAMPLE_BYTES {
            return Err(ReadError::Sample(format!(
                "it is larger than the limit of {MAX_SAMPLE_BYTES} bytes"
            )));
        }
        if !index.meta.is_embedded {
            let turn = self.prefetcher.as_ref().zip(position.map(|it| it * fields.len() + nth));
            return Ok(Some(reader.reader.read(piece, turn, &self.stop)?));
        }
        if let Some(bytes) = reader.reader.read_cached(piece) {
            return Ok(Some(bytes));
        }
        reader.unpacked = match dataset.opened.unpacker.read(
            index,
            dataset.source().cache(),
            piece,
            &self.stop,
        ) {
            Ok(bytes) => bytes,
            Err(Fault::Store(error)) => return Err(error.into()),
            Err(fault) => return Err(ReadError::Dataset(fault.of(dataset.url()))),
        };
        Ok(Some(&reader.unpacked))
    }

    /// The same, for a field that the row must have.
    pub fn require<'a>(
        &self,
        reader: &'a mut SampleReader,
        position: Option<usize>,
        need: Need,
        nth: usize,
    ) -> Result<&'a [u8], ReadError> {
        let name = &self.plan.dataset.meta().stored[self.plan.fields[nth]];
        self.read(reader, position, need, nth)?
            .ok_or_else(|| ReadError::Sample(format!("it has no {name}")))
    }
}
