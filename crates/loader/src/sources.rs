//! The datasets that a loader draws from. Their samples are numbered one after the other.

use forebay_dataset::Dataset;

/// One dataset, or those of a mix.
#[derive(Clone)]
pub struct Sources {
    datasets: Vec<Dataset>,
    /// For each, the number after that of its last sample.
    ends: Vec<usize>,
}

/// Where a sample lies.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// The number of its dataset.
    pub source: usize,
    /// Its row there.
    pub row: usize,
}

impl Sources {
    /// At least one.
    pub fn new(datasets: Vec<Dataset>) -> Self {
        let ends = datasets.iter().scan(0, |end, it| {
            *end += it.len();
            Some(*end)
        });
        Self { ends: ends.collect(), datasets }
    }

    /// In the order of their numbers.
    pub fn datasets(&self) -> &[Dataset] {
        &self.datasets
    }

    pub(crate) fn len(&self) -> usize {
        self.ends[self.ends.len() - 1]
    }

    pub(crate) fn origin(&self, sample: u64) -> Origin {
        let source = self.ends.partition_point(|&end| end <= sample as usize);
        let dataset = &self.datasets[source];
        Origin { source, row: dataset.row(sample as usize + dataset.len() - self.ends[source]) }
    }
}
