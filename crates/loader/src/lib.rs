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
mod mixing;
mod pipeline;
mod plan;
mod schedule;
mod slots;
mod sources;
mod stats;
mod survey;
mod target;
mod task;
mod tree;
mod wanted;
mod worker;

use std::num::NonZeroUsize;
use std::sync::Arc;

pub use batch::{Batch, Item, Output, Shape, Stack};
use buffer::Pool;
use cache::DecodedCache;
pub use cache::{CacheMode, CacheReport};
pub use epoch::{Epoch, Next};
pub use error::{BadSample, Error};
use forebay_dataset::{Dataset, RawImage};
use forebay_image::{DecodeError, Encoded, RawLayout, Size};
pub use forebay_order::Course;
use forebay_store::Stop;
pub use pipeline::{BatchCallback, Callback, Called, Foreign, Pipeline, Step};
pub use sources::{Origin, Sources};
use stats::Counters;
pub use stats::Stats;
pub use survey::Survey;
pub use target::{Target, check_annotated_size};
pub use tree::Tree;
pub use wanted::{TokenField, Wanted};

/// How a loader runs.
#[derive(Clone, Debug)]
pub struct Options {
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
    sources: Sources,
    course: Course,
    options: Options,
    threads: usize,
    pipeline: Pipeline,
    looks_at_boxes: bool,
    cache: DecodedCache,
    counters: Counters,
}

impl Job {
    /// The views of an image, or the fields made from tokens.
    fn outputs(&self) -> usize {
        let wanted = &self.options.wanted;
        if wanted.needs_images() { self.pipeline.views.len() } else { wanted.tokens.len() }
    }
}

/// Datasets, their order, transforms and options, from which epochs are started.
pub struct Loader {
    job: Arc<Job>,
    pool: Arc<Pool>,
}

impl Loader {
    /// Checks the transforms and decides on the decoded cache, for which it reads a few files.
    pub fn new(
        sources: Sources,
        course: Course,
        pipeline: Pipeline,
        options: Options,
        stop: &Stop,
    ) -> Result<Self, Error> {
        pipeline.check()?;
        let cache = DecodedCache::plan(&sources, course.split.ranks(), &options, stop)?;
        let threads = options
            .threads
            .map_or_else(|| forebay_tiers::own_cores(options.local_ranks.get()), usize::from);
        let (looks_at_boxes, counters) = (pipeline.looks_at_boxes(), Counters::default());
        let job =
            Job { sources, course, options, threads, pipeline, looks_at_boxes, cache, counters };
        Ok(Self { job: Arc::new(job), pool: Pool::new() })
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
        Epoch::start(plan::Plan::new(self.job.clone(), number, handed_out), self.pool.clone())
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
