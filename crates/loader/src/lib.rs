//! Turns a dataset into batches, on all cores.
//!
//! Each [`Epoch`] owns its threads. They claim runs of places in order, and take each sample
//! from its file to its place in the batch in one go, while it is hot in that core's cache. What a
//! place holds is decided by `forebay_order` alone, so threads and timing cannot change it.
//!
//! Memory is bounded by a window of batches ahead of the consumer. A batch owns its buffer, which
//! returns to a pool only when the batch is dropped.

mod assembly;
mod batch;
mod buffer;
mod cache;
mod epoch;
mod error;
mod pipeline;
mod plan;
mod schedule;
mod slots;
mod stats;
mod survey;
mod target;
mod task;
mod wanted;
mod worker;

use std::num::NonZeroUsize;
use std::sync::Arc;

pub use batch::{Batch, Images, Stack};
use buffer::Pool;
use cache::DecodedCache;
pub use cache::{CacheMode, CacheReport};
pub use epoch::{Epoch, Next};
pub use error::{BadSample, Error};
use forebay_dataset::{Dataset, RawImage};
use forebay_image::{DecodeError, Encoded, RawLayout, Size};
use forebay_order::{Deal, Split};
use forebay_store::Stop;
use pipeline::Pipeline;
pub use pipeline::{Callback, Foreign, Step};
use stats::Counters;
pub use stats::Stats;
pub use survey::Survey;
pub use target::{Target, check_annotated_size};
pub use wanted::Wanted;

/// How a loader runs.
#[derive(Clone, Debug)]
pub struct Options {
    /// Samples in a batch.
    pub batch_size: NonZeroUsize,
    /// Whether each epoch has its own random order.
    pub shuffle: bool,
    /// Fixes the orders and the augmentations.
    pub seed: u64,
    /// Whether a short last batch is left out.
    pub drop_last: bool,
    /// This rank, among those that share each epoch.
    pub split: Split,
    /// By default, this process's share of the cores.
    pub threads: Option<NonZeroUsize>,
    /// Batches made ahead of the consumer. By default three, and more of small ones.
    pub prefetch: Option<NonZeroUsize>,
    /// Whether bad samples are reported with a batch rather than end the epoch.
    pub skip_bad_samples: bool,
    /// Whether the decoder may scale JPEGs down, which changes pixels a little.
    pub fast_decode: bool,
    /// Whether decoded pixels are kept.
    pub decoded_cache: CacheMode,
    /// Whether images are turned upright as their EXIF data asks.
    pub apply_exif: bool,
    /// Whether a pixel's values are neighbours in memory.
    pub channels_last: bool,
    /// What a batch holds.
    pub wanted: Wanted,
    /// The processes of the job that share this machine's memory and cores.
    pub local_ranks: NonZeroUsize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            batch_size: NonZeroUsize::MIN,
            shuffle: false,
            seed: 0,
            drop_last: false,
            split: Split::default(),
            threads: None,
            prefetch: None,
            skip_bad_samples: false,
            fast_decode: false,
            decoded_cache: CacheMode::Off,
            apply_exif: false,
            channels_last: false,
            wanted: Wanted { images: true, ..Wanted::default() },
            local_ranks: NonZeroUsize::MIN,
        }
    }
}

/// What all epochs of a loader share. It holds no lock, so a forked child can go on using it.
struct Job {
    dataset: Dataset,
    options: Options,
    threads: usize,
    pipeline: Pipeline,
    cache: DecodedCache,
    counters: Counters,
}

impl Job {
    fn deal(&self, handed_out: u64) -> Deal {
        let (len, options) = (self.dataset.len() as u64, &self.options);
        Deal::new(
            handed_out.min(len)..len,
            options.batch_size.get(),
            options.drop_last,
            options.split.clone(),
        )
    }
}

/// A dataset, a transform list and options, from which epochs are started.
pub struct Loader {
    job: Arc<Job>,
    pool: Arc<Pool>,
}

impl Loader {
    /// Compiles the steps and decides on the decoded cache, for which it reads a few files.
    pub fn new(
        dataset: Dataset,
        steps: Vec<Step>,
        options: Options,
        stop: &Stop,
    ) -> Result<Self, Error> {
        let pipeline = Pipeline::compile(steps)?;
        let cache = DecodedCache::plan(&dataset, &options, stop)?;
        let threads = options
            .threads
            .map_or_else(|| forebay_tiers::own_cores(options.local_ranks.get()), usize::from);
        let job = Job { dataset, options, threads, pipeline, cache, counters: Counters::default() };
        Ok(Self { job: Arc::new(job), pool: Pool::new() })
    }

    /// The steps that are left of an epoch once all ranks together have had `handed_out` samples.
    pub fn deal(&self, handed_out: u64) -> Deal {
        self.job.deal(handed_out)
    }

    /// The threads that an epoch runs on.
    pub fn threads(&self) -> usize {
        self.job.threads
    }

    /// Starts making the batches of epoch `number`. Those that were handed out are not read.
    pub fn start(&mut self, number: u64, handed_out: u64) -> Result<Epoch, Error> {
        if !self.pool.is_of_this_process() {
            std::mem::forget(std::mem::replace(&mut self.pool, Pool::new()));
        }
        Epoch::start(
            plan::Plan::new(self.job.clone(), number, self.deal(handed_out)),
            self.pool.clone(),
        )
    }

    /// Totals over all epochs so far.
    pub fn stats(&self) -> Stats {
        self.job.counters.total()
    }

    /// The state of the decoded cache.
    pub fn cache(&self) -> CacheReport {
        self.job.cache.report()
    }
}

/// Reads the header of one of a dataset's images.
pub fn open_image<'a>(
    dataset: &Dataset,
    file: &'a [u8],
    apply_exif: bool,
) -> Result<Encoded<'a>, DecodeError> {
    match dataset.meta().raw_image {
        Some(RawImage { width, height, channels, planar }) => {
            Encoded::raw(file, RawLayout { size: Size { width, height }, channels, planar })
        }
        None => Encoded::open(file, apply_exif),
    }
}
