//! Which samples this rank loads in what is left of an epoch.
//!
//! A *slot* numbers a place in this rank's batches as if all were full.

use std::sync::{Arc, Mutex};

use forebay_dataset::{Feed, Need};
use forebay_order::{Deal, Dealt, EpochOrder, Home};
use forebay_store::Stop;

use crate::{Job, Origin, Shape};

pub(crate) struct Plan {
    pub job: Arc<Job>,
    pub epoch: u64,
    pub order: EpochOrder,
    pub deal: Deal,
    pub batches: usize,
    /// One past the last slot in use.
    pub slots: usize,
}

impl Plan {
    pub fn new(job: Arc<Job>, epoch: u64, handed_out: u64) -> Self {
        let (order, deal) = (job.course.order(epoch), job.course.deal(handed_out));
        let batches = deal.own_steps();
        let slots = batches
            .checked_sub(1)
            .map_or(0, |last| last * job.course.batch_size.get() + deal.own_len(last));
        Self { job, epoch, order, deal, batches, slots }
    }

    pub fn batch(&self, number: usize) -> Vec<Dealt> {
        self.deal.batch(&self.order, number)
    }

    /// What an output would be like, for a batch that has no samples.
    pub fn likely_shape(&self, output: usize) -> Option<Shape> {
        let Job { sources, pipeline, options, .. } = &*self.job;
        match sources.datasets()[0].windows() {
            Some(windows) => Some(Shape::Integers(windows.cut.window as usize)),
            None => {
                pipeline.likely_format(output, self.epoch, options.channels_last).map(Shape::Image)
            }
        }
    }

    /// Reads one source from `first_slot` on: the image or the tokens, if they are needed, then the
    /// other stored fields.
    pub fn feed(self: &Arc<Self>, source: usize, first_slot: usize, stop: &Stop) -> Feed {
        let (Job { sources, course, options, .. }, plan) = (&*self.job, self.clone());
        let (dataset, first) =
            (&sources.datasets()[source], options.wanted.needs_first_field().then_some(0));
        let number =
            |(name, _): &(String, bool)| dataset.meta().stored.iter().position(|it| it == name);
        let fields =
            first.into_iter().chain(options.wanted.stored.iter().filter_map(number)).collect();
        let (batch_size, latest) = (course.batch_size.get(), Mutex::new((usize::MAX, Vec::new())));
        let need = move |slot: usize, field| {
            let mut latest = forebay_tiers::lock(&latest);
            if latest.0 != slot / batch_size {
                *latest = (slot / batch_size, plan.batch(slot / batch_size));
            }
            let dealt = latest.1.get(slot % batch_size)?;
            let origin = plan.job.sources.origin(dealt.sample);
            let is_decoded =
                Some(field) == first && plan.job.cache.get(dealt.sample as usize).is_some();
            (origin.source == source && !is_decoded).then(|| need(origin, dealt))
        };
        dataset.feed(fields, first_slot..self.slots, need, course.split.is_one_node(), stop)
    }
}

pub(crate) fn need(origin: Origin, dealt: &Dealt) -> Need {
    Need { row: origin.row, keep: dealt.home > Home::Away }
}
