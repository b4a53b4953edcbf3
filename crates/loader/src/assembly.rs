//! A batch in the making.
//!
//! Its format is unknown until a sample has been decoded. The first sample to finish sizes a slab
//! for the whole batch, and all that match it are written in place. Only a batch with gaps or with
//! mixed sizes is ever copied.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use forebay_image::Format;
use forebay_order::Dealt;

use crate::buffer::{Buffer, Pool};
use crate::slots::{Slab, Slot};
use crate::{BadSample, Batch, Error, Foreign, Images, Job, Stack, Target};

/// Where one sample's result lies.
pub(crate) enum Content {
    InSlab(Slot, Format),
    Alone(Stack),
    Foreign(Foreign),
    NotWanted,
}

impl Content {
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::InSlab(slot, _) => slot,
            Self::Alone(stack) => stack.bytes_mut(),
            Self::Foreign(_) | Self::NotWanted => &mut [],
        }
    }

    fn format(&self) -> Option<Format> {
        match self {
            Self::InSlab(_, format) => Some(*format),
            Self::Alone(stack) => Some(stack.format()),
            Self::Foreign(_) | Self::NotWanted => None,
        }
    }
}

/// A sample that is ready.
pub(crate) struct Loaded {
    pub row: usize,
    pub image: Content,
    pub stored: Vec<Option<Vec<u8>>>,
    pub target: Option<Box<Target>>,
}

/// What became of one position.
#[derive(Default)]
pub(crate) struct Outcome {
    /// The sample that fills it, unless it stays empty.
    pub loaded: Option<Loaded>,
    pub skipped: Option<Box<BadSample>>,
    pub error: Option<Box<Error>>,
}

#[derive(Default)]
struct State {
    slab: Option<(Format, Slab)>,
    free_slots: Vec<Option<Slot>>,
    outcomes: Vec<Outcome>,
    filled: usize,
}

pub(crate) struct Assembly {
    pub len: usize,
    /// The images that a slab is sized for, so that a short last batch can reuse a full one's.
    capacity: usize,
    pool: Arc<Pool>,
    /// Worked out by the first thread that needs them, outside the lock of the schedule.
    pub samples: OnceLock<Vec<Dealt>>,
    state: Mutex<State>,
}

impl Assembly {
    pub fn new(len: usize, capacity: usize, pool: Arc<Pool>) -> Self {
        Self { len, capacity, pool, samples: OnceLock::new(), state: Mutex::default() }
    }

    /// Room for the image at `place`.
    pub fn room(&self, place: usize, format: Format) -> Result<Content, Error> {
        let mut state = self.state();
        if state.slab.is_none() {
            let buffer = self.pool.take(self.capacity.saturating_mul(format.bytes()))?;
            let (slab, slots) = Slab::split(buffer, format.bytes());
            state.slab = Some((format, slab));
            state.free_slots = slots.into_iter().map(Some).collect();
        }
        let fits = state.slab.as_ref().is_some_and(|slab| slab.0 == format);
        let slot = state.free_slots[place].take_if(|_| fits);
        drop(state);
        match slot {
            Some(slot) => Ok(Content::InSlab(slot, format)),
            None => Stack::single(format).map(Content::Alone),
        }
    }

    /// Records the outcomes from `first_place` on. Whoever brings the last one gets the batch.
    pub fn fill(
        &self,
        first_place: usize,
        outcomes: impl Iterator<Item = Outcome>,
        job: &Job,
    ) -> Option<Result<Batch, Error>> {
        let mut state = self.state();
        state.outcomes.resize_with(self.len, Outcome::default);
        for (place, outcome) in (first_place..).zip(outcomes) {
            state.outcomes[place] = outcome;
            state.filled += 1;
        }
        (state.filled == self.len).then(|| self.finish(std::mem::take(&mut state), job))
    }

    fn finish(&self, state: State, job: &Job) -> Result<Batch, Error> {
        drop(state.free_slots);
        let (mut rows, mut contents) = (Vec::with_capacity(self.len), Vec::with_capacity(self.len));
        let (mut skipped, mut targets) = (Vec::new(), Vec::new());
        let mut stored = vec![Vec::new(); job.options.wanted.stored.len()];
        for outcome in state.outcomes {
            if let Some(error) = outcome.error {
                return Err(*error);
            }
            skipped.extend(outcome.skipped.map(|bad| *bad));
            if let Some(loaded) = outcome.loaded {
                rows.push(loaded.row as i64);
                contents.push(loaded.image);
                targets.extend(loaded.target.map(|target| *target));
                stored.iter_mut().zip(loaded.stored).for_each(|(all, bytes)| all.push(bytes));
            }
        }
        let images = match (rows.is_empty() && job.options.wanted.images)
            .then(|| job.likely_format())
            .flatten()
        {
            Some(format) => Images::Stacked(Stack::new(format, 0, Buffer::new(0)?)),
            None => self.gather(contents, state.slab)?,
        };
        let labelled = rows.iter().take_while(|_| job.options.wanted.labels);
        let labels = labelled.filter_map(|&row| job.dataset.label(row as usize)).collect();
        Ok(Batch { images, rows, labels, stored, targets, skipped })
    }

    fn gather(
        &self,
        mut contents: Vec<Content>,
        slab: Option<(Format, Slab)>,
    ) -> Result<Images, Error> {
        let count = contents.len();
        let (Some(format), Some((_, slab))) = (contents.first().and_then(Content::format), slab)
        else {
            let foreign =
                |content| if let Content::Foreign(it) = content { Some(it) } else { None };
            return Ok(Images::Foreign(contents.into_iter().filter_map(foreign).collect()));
        };
        if count == self.len
            && contents.iter().all(|content| matches!(content, Content::InSlab(..)))
        {
            drop(contents);
            let buffer = slab.join().expect("every slot has been dropped");
            return Ok(Images::Stacked(Stack::new(format, count, buffer)));
        }
        if contents.iter().all(|content| content.format() == Some(format)) {
            let mut buffer = self.pool.take(self.capacity * format.bytes())?;
            for (out, content) in buffer.chunks_exact_mut(format.bytes()).zip(&mut contents) {
                out.copy_from_slice(content.bytes_mut());
            }
            return Ok(Images::Stacked(Stack::new(format, count, buffer)));
        }
        let alone = |content| match content {
            Content::InSlab(slot, format) => Some(Stack::single(format).map(|mut stack| {
                stack.bytes_mut().copy_from_slice(&slot);
                stack
            })),
            Content::Alone(stack) => Some(Ok(stack)),
            Content::Foreign(_) | Content::NotWanted => None,
        };
        contents.into_iter().filter_map(alone).collect::<Result<_, _>>().map(Images::Mixed)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
