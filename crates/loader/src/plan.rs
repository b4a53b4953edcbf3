//! Which samples this rank loads in what is left of an epoch.
//!
//! A *slot* numbers a place in this rank's batches as if all were full.

use std::sync::{Arc, Mutex, PoisonError};

use forebay_dataset::{Feed, Need};
use forebay_order::{Deal, Dealt, EpochOrder, Home};
use forebay_store::Stop;

use crate::Job;

pub(crate) struct Plan {
    pub job: Arc<Job>,
    pub order: EpochOrder,
    pub deal: Deal,
    pub batches: usize,
    /// One past the last slot in use.
    pub slots: usize,
}

impl Plan {
    pub fn new(job: Arc<Job>, epoch: u64, deal: Deal) -> Self {
        let (options, batches) = (&job.options, deal.own_steps());
        let order = EpochOrder::new(job.dataset.len() as u64, options.shuffle, options.seed, epoch);
        let slots = batches
            .checked_sub(1)
            .map_or(0, |last| last * options.batch_size.get() + deal.own_len(last));
        Self { job, order, deal, batches, slots }
    }

    pub fn batch(&self, number: usize) -> Vec<Dealt> {
        self.deal.batch(&self.order, number)
    }

    /// Reads from `first_slot` on: the image, if it is needed, then the stored fields.
    pub fn feed(self: &Arc<Self>, first_slot: usize, stop: &Stop) -> Feed {
        let (options, plan) = (&self.job.options, self.clone());
        let image = options.wanted.needs_images().then_some(0);
        let fields = image.into_iter().chain(options.wanted.stored.iter().copied()).collect();
        let (batch_size, latest) = (options.batch_size.get(), Mutex::new((usize::MAX, Vec::new())));
        let need = move |slot: usize, field| {
            let mut latest = latest.lock().unwrap_or_else(PoisonError::into_inner);
            if latest.0 != slot / batch_size {
                *latest = (slot / batch_size, plan.batch(slot / batch_size));
            }
            let dealt = latest.1.get(slot % batch_size)?;
            let is_decoded =
                Some(field) == image && plan.job.cache.get(dealt.sample as usize).is_some();
            (!is_decoded).then(|| plan.job.need(dealt))
        };
        let keeps_all = options.split.is_one_node();
        self.job.dataset.feed(fields, first_slot..self.slots, need, keeps_all, stop)
    }
}

impl Job {
    pub fn need(&self, dealt: &Dealt) -> Need {
        Need { row: self.dataset.row(dealt.sample as usize), keep: dealt.home > Home::Away }
    }
}
