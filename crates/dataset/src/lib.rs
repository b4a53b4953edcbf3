//! A dataset is an index, which says where each sample's bytes lie, and a choice of its rows.
//!
//! A format's only job is to build the index. Everything after that is shared.

mod annotations;
mod discover;
mod error;
mod feed;
mod filter;
mod formats;
mod index;
mod open;
mod saved;

use std::borrow::Cow;
use std::sync::Arc;

pub use annotations::{Annotations, MASK_POLYGONS, MASK_RUNS, Outline};
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, UInt64Array};
use arrow_schema::SchemaRef;
pub use discover::{PACK_INDEX, SHARD_PREFIX, UNFINISHED_PACK};
pub use error::Error;
pub use feed::{Feed, Fields, Need, ReadError, SampleReader};
use forebay_store::{Hold, Key, KeyHasher, Location, Source, Stores};
pub use formats::coco::NO_CATEGORY;
pub use index::{ArrayType, Boundaries, Cut, Format, Meta, RawImage, Rows, TokenType, Windows};
use index::{CHUNK_ROWS, Index};
pub use open::Request;
pub use saved::{SavedIndex, read_saved_rows};

/// What all selections of one opened source share.
struct Opened {
    index: Arc<Index>,
    source: Arc<Source>,
    /// As the user named it, less any secret.
    url: String,
    warnings: Vec<String>,
    unpacker: formats::embedded::Unpacker,
    _hold: Option<Hold>,
}

/// A fixed set of samples in a stable order. Cloning is cheap.
///
/// A *row* numbers a sample in the whole index. A *sample number* counts within this selection.
#[derive(Clone)]
pub struct Dataset {
    opened: Arc<Opened>,
    selection: Option<UInt64Array>,
}

impl Dataset {
    fn index(&self) -> &Index {
        &self.opened.index
    }

    /// The number of samples.
    pub fn len(&self) -> usize {
        self.selection.as_ref().map_or(self.index().len(), UInt64Array::len)
    }

    /// Whether it has no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its source.
    pub fn url(&self) -> &str {
        &self.opened.url
    }

    /// The folder that its files' names start from.
    pub fn root(&self) -> &Location {
        &self.index().root
    }

    /// The configuration and the connections that it was opened with.
    pub fn stores(&self) -> &Stores {
        &self.index().stores
    }

    /// How its bytes are read.
    pub fn source(&self) -> &Source {
        &self.opened.source
    }

    /// What holds for all rows.
    pub fn meta(&self) -> &Meta {
        &self.index().meta
    }

    /// Set if its rows are windows of tokens.
    pub fn windows(&self) -> Option<&Windows> {
        self.index().windows.as_ref()
    }

    /// What the user should know, such as images that were left out.
    pub fn warnings(&self) -> &[String] {
        &self.opened.warnings
    }

    /// Changes with the selection, and with any version of any of its files.
    pub fn signature(&self) -> Key {
        let index = self.index();
        let versions =
            KeyHasher::of((&index.objects.modified.values()[..], index.objects.tags.value_data()));
        KeyHasher::of((
            index.signature,
            versions,
            self.selection.as_ref().map(|it| &it.values()[..]),
        ))
    }

    /// Depends on the keys and sizes of its samples and their order, and on nothing else.
    pub fn fingerprint(&self) -> u64 {
        if self.selection.is_none() {
            return self.index().fingerprint;
        }
        let mut fingerprint = index::Fingerprint::default();
        self.rows().for_each(|row| {
            fingerprint.add(&self.key(row), self.place(row, 0).map(|it| it.1 as u32))
        });
        fingerprint.finish()
    }

    /// The row of a sample.
    pub fn row(&self, sample: usize) -> usize {
        self.selection.as_ref().map_or(sample, |rows| rows.value(sample) as usize)
    }

    /// The row of each sample.
    pub fn rows(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.len()).map(|sample| self.row(sample))
    }

    /// Whether the column `label` holds classes.
    pub fn has_labels(&self) -> bool {
        self.index().has_labels()
    }

    /// The class of a row.
    pub fn label(&self, row: usize) -> Option<i64> {
        self.index().label(row)
    }

    /// The name of a row in its source.
    pub fn key(&self, row: usize) -> Cow<'_, str> {
        self.index().key(row)
    }

    /// The offset and size of a stored field, if the row has it.
    pub fn place(&self, row: usize, field: usize) -> Option<(u64, u64)> {
        self.index().piece(row, field).map(|piece| (piece.offset, piece.len))
    }

    /// The bytes of a row's stored fields, not counting one that is the image by another name.
    pub fn size(&self, row: usize) -> u64 {
        let first = self.place(row, 0);
        let others = (1..self.meta().stored.len()).map(|field| self.place(row, field));
        others.filter(|&place| place != first).chain([first]).flatten().map(|it| it.1).sum()
    }

    /// Where a row lies, for messages: its file, and its key if it shares that with others.
    pub fn whereabouts(&self, row: usize) -> String {
        let (index, object) = (self.index(), self.index().object_of(row));
        let file = index.location(object).map_or_else(|_| self.url().into(), |it| it.to_string());
        let is_whole =
            index.piece(row, 0).is_some_and(|it| it.offset == 0) && !index.meta.is_embedded;
        if is_whole { file } else { format!("{} in {file}", self.key(row)) }
    }

    /// The columns that users see.
    pub fn schema(&self) -> SchemaRef {
        self.public_rows(&[]).schema()
    }

    /// All that a batch can hold.
    pub fn fields(&self) -> Vec<String> {
        let (meta, schema) = (self.meta(), self.schema());
        let columns = schema.fields().iter().map(|field| field.name().clone());
        let computed: &[&str] = match meta.cut.and_then(|it| it.boundaries) {
            Some(_) => &["positions", "documents"],
            None if meta.has_boxes => &["target"],
            None => &[],
        };
        let others = computed.iter().map(|&it| it.into()).chain(columns);
        meta.stored
            .iter()
            .cloned()
            .chain(others.filter(|name| !meta.stored.contains(name)))
            .collect()
    }

    fn public_rows(&self, rows: &[usize]) -> RecordBatch {
        let stored = self.index().gather(rows, |name| !name.starts_with("_mask"));
        self.index().public(&stored, rows.iter().map(|&row| row as i64).collect())
    }

    fn public_chunk(&self, number: usize) -> RecordBatch {
        let (stored, first) = (&self.index().chunk(number), (number * CHUNK_ROWS) as i64);
        self.index()
            .public(stored, Int64Array::from_iter_values(first..first + stored.num_rows() as i64))
    }

    /// The index of the selected rows, in parts.
    pub fn table(&self) -> Vec<RecordBatch> {
        if self.selection.is_none() {
            return (0..self.index().chunk_count())
                .map(|number| self.public_chunk(number))
                .collect();
        }
        self.rows()
            .collect::<Vec<_>>()
            .chunks(CHUNK_ROWS)
            .map(|rows| self.public_rows(rows))
            .collect()
    }

    /// One of the columns that users see, for these rows.
    pub fn column(&self, name: &str, rows: &[usize]) -> ArrayRef {
        let needed =
            |it: &str| it == name || it == "key" || it == "label" || it.starts_with("_size.");
        let stored = self.index().gather(rows, needed);
        self.index().public(&stored, rows.iter().map(|&row| row as i64).collect())[name].clone()
    }

    /// Whether any row of the whole index lacks a value in this column.
    pub fn has_gaps(&self, name: &str) -> bool {
        let mut columns = self.index().chunks.iter().filter_map(|it| it.batch.column_by_name(name));
        columns.any(|column| column.null_count() > 0)
    }

    /// The columns that came with the source, for these rows: all but the keys and the places.
    pub fn own_columns(&self, rows: &[usize]) -> Vec<(String, ArrayRef)> {
        let stored = self.index().gather(rows, |name| !index::is_place(name));
        let names = stored.schema_ref().fields().iter().map(|field| field.name().clone());
        names.zip(stored.columns().iter().cloned()).filter(|it| it.0 != "key").collect()
    }

    /// The samples for which a SQL condition on the index is true.
    pub fn filter(&self, condition: &str) -> Result<Self, Error> {
        let invalid = |cause| Error::Invalid(format!("cannot filter by {condition:.200}: {cause}"));
        let filter = filter::Filter::parse(condition).map_err(invalid)?;
        let chunks =
            (0..self.index().chunk_count()).map(|it| filter.evaluate(&self.public_chunk(it)));
        let kept = chunks.collect::<Result<Vec<_>, _>>().map_err(invalid)?;
        let rows = self.rows().filter(|row| kept[row / CHUNK_ROWS].value(row % CHUNK_ROWS));
        Ok(self.with_rows(rows.map(|row| row as u64).collect()))
    }

    /// The given rows, in the given order. Each must be in this dataset, and may repeat.
    pub fn select(&self, rows: &[i64]) -> Result<Self, Error> {
        let mut present = vec![false; self.index().len()];
        self.rows().for_each(|row| present[row] = true);
        match rows.iter().find(|&&row| present.get(row as usize) != Some(&true)) {
            Some(&row) => Err(Error::NoSuchRow { row }),
            None => Ok(self.with_rows(rows.iter().map(|&row| row as u64).collect())),
        }
    }

    /// Up to `count` samples, evenly spaced.
    pub fn spaced(&self, count: usize) -> Self {
        let count = count.min(self.len());
        self.with_rows(
            (0..count).map(|number| self.row(number * self.len() / count) as u64).collect(),
        )
    }

    /// Deals the samples at random into parts of the given lengths, each sorted by row.
    pub fn random_split(&self, lengths: &[usize], seed: u64) -> Vec<Self> {
        let mut rows = forebay_order::partition_order(self.len() as u64, seed)
            .map(|sample| self.row(sample as usize) as u64);
        let part = |&length: &usize| {
            let mut part: Vec<_> = rows.by_ref().take(length).collect();
            part.sort_unstable();
            self.with_rows(part)
        };
        lengths.iter().map(part).collect()
    }

    fn with_rows(&self, rows: Vec<u64>) -> Self {
        Self { opened: self.opened.clone(), selection: Some(rows.into()) }
    }
}
