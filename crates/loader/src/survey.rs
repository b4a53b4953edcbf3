//! Learns what a dataset's images are like from the headers of a few.

use forebay_dataset::{Dataset, ReadError};
use forebay_image::Size;
use forebay_store::Stop;

use crate::open_image;

const SURVEYED: usize = 100;
/// Of a slow source, no more than one sample in this many is fetched for a survey.
const SLOW_SHARE: usize = 20;

/// The format and size of evenly spaced samples. Those that cannot be opened are left out.
pub struct Survey {
    /// One entry for each sample that opened.
    pub images: Vec<(&'static str, Size)>,
    samples: usize,
}

impl Survey {
    /// Reads up to a hundred files. The dataset must have images.
    pub fn of(dataset: &Dataset, stop: &Stop) -> Result<Self, ReadError> {
        let (samples, mut images) = (dataset.len(), Vec::new());
        let count = if dataset.source().is_slow() { samples.div_ceil(SLOW_SHARE) } else { samples };
        dataset.spaced(count.min(SURVEYED)).map_in_order(
            vec![0],
            stop,
            |(), _, fields| match fields.require(0) {
                Ok(file) => {
                    Ok(open_image(dataset, file, false).ok().map(|it| (it.format(), it.size())))
                }
                Err(ReadError::Sample(_)) => Ok(None),
                Err(error) => Err(error),
            },
            |found| {
                images.extend(found.into_iter().flatten());
                Ok(())
            },
        )?;
        Ok(Self { images, samples })
    }

    /// An estimate of the whole dataset's bytes once decoded.
    pub fn decoded_bytes(&self) -> usize {
        let bytes: usize = self.images.iter().map(|(_, size)| 3 * size.area()).sum();
        (bytes / self.images.len().max(1)).saturating_mul(self.samples)
    }
}
