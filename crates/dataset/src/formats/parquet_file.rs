//! Reads a Parquet file of any store, one row group at a time.

use std::io::Cursor;
use std::sync::Arc;

use arrow_array::RecordBatch;
use forebay_store::{Bytes, Object, Stop};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};

use crate::error::{Outcome, refuse};
use crate::index::BATCH_ROWS;

/// Most footers fit, which saves a request.
const TAIL_BYTES: u64 = 16 << 10;
const BATCH_BYTES: usize = 64 << 20;

pub(crate) struct ParquetFile {
    pub object: Object,
    pub metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    pub fn open(object: &Object, stop: &Stop) -> Outcome<Self> {
        let last = |bytes: u64| object.read(object.size.saturating_sub(bytes)..object.size, stop);
        let mut tail = last(TAIL_BYTES.min(object.size / 64).max(8))?;
        let footer = match tail.last_chunk() {
            Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => {
                u32::from_le_bytes([a, b, c, d]) as usize + 8
            }
            _ => usize::MAX,
        };
        if footer as u64 > object.size {
            refuse!("it is not a whole Parquet file; if it has another format, pass format=");
        } else if footer > tail.len() {
            tail = last(footer as u64)?;
        }
        let metadata =
            ParquetMetaDataReader::decode_metadata(&tail[tail.len() - footer..tail.len() - 8])?;
        let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new())?;
        Ok(Self { object: object.clone(), metadata })
    }

    pub fn groups(&self) -> usize {
        self.metadata.metadata().num_row_groups()
    }

    /// The bytes of a row group once it is decompressed.
    pub fn group_bytes(&self, group: usize) -> u64 {
        self.metadata.metadata().row_group(group).total_byte_size().max(0) as u64
    }

    /// The value of a key in its metadata.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.metadata.schema().metadata().get(key).map(String::as_str)
    }

    pub fn rows(
        &self,
        group: usize,
        stop: &Stop,
    ) -> Outcome<impl Iterator<Item = Outcome<RecordBatch>> + use<>> {
        let described = self.metadata.metadata().row_group(group);
        let ranges = described.columns().iter().map(|column| column.byte_range());
        let start = ranges.clone().map(|it| it.0).min().unwrap_or(0);
        let end = ranges.map(|it| it.0 + it.1).max().unwrap_or(0);
        if end > self.object.size {
            refuse!("its row group {group} lies beyond its end");
        }
        let span = Span { start, bytes: self.object.read(start..end, stop)? };
        // An Arrow array holds at most 2 GiB.
        let row_bytes = self.group_bytes(group) as usize / described.num_rows().max(1) as usize;
        let reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(span, self.metadata.clone())
                .with_row_groups(vec![group])
                .with_batch_size((BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS));
        Ok(reader.build()?.map(|batch| Ok(batch?)))
    }

    pub fn all_rows(&self, stop: &Stop) -> Outcome<Vec<RecordBatch>> {
        let groups =
            (0..self.groups()).map(|group| self.rows(group, stop)?.collect::<Outcome<Vec<_>>>());
        Ok(groups.collect::<Outcome<Vec<_>>>()?.concat())
    }
}

/// The part of a file that is in memory.
struct Span {
    start: u64,
    bytes: Bytes,
}

impl Length for Span {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Span {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let outside = || ParquetError::General("a page lies outside its row group".into());
        self.bytes.get_bytes(start.checked_sub(self.start).ok_or_else(outside)?, length)
    }
}
