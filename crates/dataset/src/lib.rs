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
mod select;
mod table;

use std::borrow::Cow;
use std::sync::Arc;

pub use annotations::{Annotations, Outline};
use annotations::{MASK_POLYGONS, MASK_RUNS};
use arrow_array::UInt64Array;
pub use discover::{PACK_INDEX, SHARD_PREFIX, UNFINISHED_PACK};
pub use error::Error;
pub use feed::{Feed, Fields, Need, ReadError, SampleReader};
use forebay_store::{Hold, Key, KeyHasher, Location, Source, Stores};
pub use formats::coco::NO_CATEGORY;
#[cfg(any(test, feature = "fuzz"))]
pub use formats::exercise;
use index::Index;
pub use index::{ArrayType, Boundaries, Cut, Format, Meta, RawImage, Rows, TokenType, Windows};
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
}
