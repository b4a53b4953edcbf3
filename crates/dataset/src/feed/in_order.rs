//! Goes through all samples in their own order, on all cores.

use forebay_store::{Stop, thread_pool};
use rayon::prelude::*;

use super::{Feed, Need, ReadError, SampleReader};
use crate::Dataset;

/// A run of [`Dataset::map_in_order`] ends at either of these.
const RUN_BYTES: u64 = 24 << 20;
const RUN_SAMPLES: usize = 2048;

impl Dataset {
    fn need(&self, sample: usize) -> Need {
        Need { row: self.row(sample), keep: true }
    }

    /// Runs `work` on every sample, on all cores, and hands the results to `collect` in order.
    /// `work` gets the thread's own state, the row, and a way to read the nth of `fields`.
    pub fn map_in_order<S: Default, T: Send, E: Send>(
        &self,
        fields: Vec<usize>,
        stop: &Stop,
        work: impl Fn(&mut S, usize, &mut Fields) -> Result<T, E> + Sync,
        mut collect: impl FnMut(Vec<T>) -> Result<(), E>,
    ) -> Result<(), E> {
        let rows = self.clone();
        let feed = self.feed(
            fields,
            0..self.len(),
            move |position, _| Some(rows.need(position)),
            true,
            stop,
        );
        let pool = thread_pool(0).expect("the process can start threads");
        let mut start = 0;
        while start < self.len() {
            let mut bytes = 0;
            let run = (start..self.len()).take(RUN_SAMPLES).take_while(|&sample| {
                bytes += self.size(self.row(sample));
                bytes <= RUN_BYTES
            });
            let end = start + run.count().max(pool.current_num_threads()).min(self.len() - start);
            let one = |(state, reader): &mut (S, SampleReader), position| {
                work(state, self.row(position), &mut Fields { feed: &feed, reader, position })
            };
            let state = || (S::default(), self.reader());
            collect(pool.install(|| {
                (start..end).into_par_iter().map_init(state, one).collect::<Result<_, E>>()
            })?)?;
            start = end;
        }
        Ok(())
    }
}

/// The stored fields of the sample that [`Dataset::map_in_order`] is at.
pub struct Fields<'a> {
    feed: &'a Feed,
    reader: &'a mut SampleReader,
    position: usize,
}

impl Fields<'_> {
    /// The nth of the fields that were asked for; none if the sample lacks it.
    pub fn read(&mut self, nth: usize) -> Result<Option<&[u8]>, ReadError> {
        self.feed.read(
            self.reader,
            Some(self.position),
            self.feed.plan.dataset.need(self.position),
            nth,
        )
    }

    /// The same, for one that the sample must have.
    pub fn require(&mut self, nth: usize) -> Result<&[u8], ReadError> {
        self.feed.require(
            self.reader,
            Some(self.position),
            self.feed.plan.dataset.need(self.position),
            nth,
        )
    }
}
