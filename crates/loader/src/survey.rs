//! Learns what a dataset's images are like from the headers of a few.

use forebay_dataset::Dataset;
use forebay_image::{Encoded, Size};

const SURVEYED: usize = 100;

/// The format and size of evenly spaced samples. Those that cannot be opened are left out.
pub struct Survey {
    /// One entry for each sample that opened.
    pub images: Vec<(&'static str, Size)>,
    samples: usize,
}

impl Survey {
    /// Reads up to a hundred files.
    pub fn of(dataset: &Dataset) -> Self {
        let (samples, mut buffer) = (dataset.len(), Vec::new());
        let count = SURVEYED.min(samples);
        let header = |number| {
            let file = dataset.read(dataset.row(number * samples / count), &mut buffer).ok()?;
            Encoded::open(file, false).ok().map(|encoded| (encoded.format(), encoded.size()))
        };
        Self { images: (0..count).filter_map(header).collect(), samples }
    }

    /// An estimate of the whole dataset's bytes once decoded.
    pub fn decoded_bytes(&self) -> usize {
        let bytes: usize = self.images.iter().map(|(_, size)| 3 * size.area()).sum();
        (bytes / self.images.len().max(1)).saturating_mul(self.samples)
    }
}
