//! Narrows a dataset to some of its rows.

use crate::filter::Filter;
use crate::index::CHUNK_ROWS;
use crate::{Dataset, Error};

impl Dataset {
    /// The samples for which a SQL condition on the index is true.
    pub fn filter(&self, condition: &str) -> Result<Self, Error> {
        let invalid = |cause| Error::Invalid(format!("cannot filter by {condition:.200}: {cause}"));
        let filter = Filter::parse(condition).map_err(invalid)?;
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
