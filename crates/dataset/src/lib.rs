//! A dataset is an index, which says where each sample's bytes lie, and a choice of its rows.
//!
//! A format's only job is to build the index. Everything after that is shared.

mod folder;
mod index;
mod read;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow_array::{RecordBatch, UInt64Array};
use index::Index;
pub use read::ReadError;

/// Why a dataset cannot be opened or narrowed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot list {}: {cause}", path.display())]
    List { path: PathBuf, cause: io::Error },
    #[error("cannot open {} as a dataset: {cause}", path.display())]
    NotADataset { path: PathBuf, cause: String },
    #[error("cannot select row {row}: this dataset has no such row")]
    NoSuchRow { row: i64 },
    #[error("the listing was interrupted")]
    Interrupted,
}

/// A fixed set of samples in a stable order. Cloning is cheap.
///
/// A *row* numbers a sample in the whole index. A *sample number* counts within this selection.
#[derive(Clone)]
pub struct Dataset {
    index: Arc<Index>,
    selection: Option<UInt64Array>,
}

impl Dataset {
    /// Lists an image folder. `classes` fixes the labels; setting `interrupt` stops the listing.
    pub fn open(
        source: &Path,
        classes: Option<Vec<String>>,
        interrupt: &AtomicBool,
    ) -> Result<Self, Error> {
        Ok(Self { index: Arc::new(folder::index(source, classes, interrupt)?), selection: None })
    }

    /// The number of samples.
    pub fn len(&self) -> usize {
        self.selection.as_ref().map_or(self.index.len(), UInt64Array::len)
    }

    /// Whether it has no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The absolute path of the folder.
    pub fn root(&self) -> &Path {
        &self.index.root
    }

    /// Class names in the order of their labels; empty if the samples have none.
    pub fn classes(&self) -> &[String] {
        &self.index.classes
    }

    /// What the user should know about the listing, such as images that were left out.
    pub fn warnings(&self) -> &[String] {
        &self.index.warnings
    }

    /// The row of a sample.
    pub fn row(&self, sample: usize) -> usize {
        self.selection.as_ref().map_or(sample, |rows| rows.value(sample) as usize)
    }

    /// The label of a row.
    pub fn label(&self, row: usize) -> Option<i64> {
        self.index.labels.as_ref().map(|labels| labels.value(row))
    }

    /// The path of a row below the root, with forward slashes.
    pub fn key(&self, row: usize) -> &str {
        self.index.keys.value(row)
    }

    /// The stored size of a row in bytes.
    pub fn size(&self, row: usize) -> u64 {
        self.index.sizes.value(row)
    }

    /// The file that holds a row.
    pub fn path(&self, row: usize) -> PathBuf {
        self.index.path(row)
    }

    /// Reads a row's bytes into `buffer`, provided that the file is still the one listed.
    pub fn read<'a>(&self, row: usize, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], ReadError> {
        read::read(&self.path(row), self.size(row), self.index.versions.value(row), buffer)
    }

    /// The index of the selected rows as an Arrow table.
    pub fn table(&self) -> RecordBatch {
        let table = self.index.table();
        let Some(rows) = &self.selection else { return table };
        arrow_select::take::take_record_batch(&table, rows).expect("selected rows exist")
    }

    /// The given rows, in the given order. Each must be in this dataset, and may repeat.
    pub fn select(&self, rows: &[i64]) -> Result<Self, Error> {
        let mut present = vec![false; self.index.len()];
        (0..self.len()).for_each(|sample| present[self.row(sample)] = true);
        match rows.iter().find(|&&row| present.get(row as usize) != Some(&true)) {
            Some(&row) => Err(Error::NoSuchRow { row }),
            None => Ok(self.with_rows(rows.iter().map(|&row| row as u64).collect())),
        }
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
        Self { index: self.index.clone(), selection: Some(rows.into()) }
    }
}
