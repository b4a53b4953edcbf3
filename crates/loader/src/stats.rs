//! Where the time went.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

macro_rules! stats {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Counts, and times in nanoseconds. The threads' times are summed.
        #[derive(Clone, Copy, Debug, Default)]
        pub struct Stats {
            $($(#[$doc])* pub $name: u64,)*
        }

        #[derive(Default)]
        pub(crate) struct Counters {
            $(pub $name: AtomicU64,)*
        }

        impl Counters {
            pub fn add(&self, stats: Stats) {
                $(if stats.$name > 0 {
                    self.$name.fetch_add(stats.$name, Relaxed);
                })*
            }

            pub fn total(&self) -> Stats {
                Stats { $($name: self.$name.load(Relaxed),)* }
            }
        }
    };
}

stats! {
    /// Samples handed to the consumer.
    samples,
    /// Batches handed to the consumer.
    batches,
    /// Bad samples that were left out or replaced.
    skipped,
    /// Bytes read from storage.
    bytes_read,
    /// Samples taken from the decoded cache.
    cache_hits,
    /// Time spent reading files.
    storage_time,
    /// Time spent decoding.
    decode_time,
    /// Time spent in native transforms, the write to the batch included.
    transform_time,
    /// Time spent in callbacks.
    callback_time,
    /// Time that the consumer waited for a batch.
    wait_time,
}

/// Splits a thread's time into consecutive laps.
pub(crate) struct Stopwatch(Instant);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// The nanoseconds since the last lap.
    pub fn lap(&mut self) -> u64 {
        let before = std::mem::replace(&mut self.0, Instant::now());
        (self.0 - before).as_nanos() as u64
    }
}
