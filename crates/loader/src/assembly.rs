//! A batch in the making.
//!
//! The shape of an output is unknown until a sample has been decoded. The first sample to finish
//! sizes a slab for the whole batch, and all that match it are written in place. Only a batch with
//! gaps is ever copied, or one whose images turn out to differ from the batch before in whether they
//! all have one size.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use forebay_order::Dealt;

use crate::buffer::{Buffer, Pool};
use crate::plan::Plan;
use crate::slots::{Slab, Slot};
use crate::{BadSample, Batch, Error, Foreign, Item, Origin, Output, Shape, Stack, Target};

/// One for each output.
pub(crate) type Contents = smallvec::SmallVec<[Content; 1]>;

/// Where one output of one sample lies.
pub(crate) enum Content {
    InSlab(Slot, Shape),
    Alone(Stack),
    Foreign(Foreign),
}

impl Content {
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::InSlab(slot, _) => slot,
            Self::Alone(stack) => stack.bytes_mut(),
            Self::Foreign(_) => &mut [],
        }
    }

    fn shape(&self) -> Option<Shape> {
        match self {
            Self::InSlab(_, shape) => Some(*shape),
            Self::Alone(stack) => Some(stack.shape()),
            Self::Foreign(_) => None,
        }
    }
}

/// A sample that is ready.
pub(crate) struct Loaded {
    pub origin: Origin,
    pub outputs: Contents,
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

struct Room {
    shape: Shape,
    slab: Slab,
    free_slots: Vec<Option<Slot>>,
}

#[derive(Default)]
struct State {
    /// For each output.
    rooms: Vec<Option<Room>>,
    outcomes: Vec<Outcome>,
    filled: usize,
}

pub(crate) struct Assembly {
    pub len: usize,
    /// The samples that a slab is sized for, so that a short last batch can reuse a full one's.
    capacity: usize,
    pool: Arc<Pool>,
    /// Whether images are expected to differ in size, and so get no slab.
    is_ragged: bool,
    /// Worked out by the first thread that needs them, outside the lock of the schedule.
    pub samples: OnceLock<Vec<Dealt>>,
    state: Mutex<State>,
}

impl Assembly {
    pub fn new(len: usize, capacity: usize, pool: Arc<Pool>) -> Self {
        let is_ragged = pool.is_ragged.load(Relaxed);
        Self { len, capacity, pool, is_ragged, samples: OnceLock::new(), state: Mutex::default() }
    }

    /// Room for an output of the sample at `place`.
    pub fn room(&self, output: usize, place: usize, shape: Shape) -> Result<Content, Error> {
        if !self.is_ragged {
            let rooms = &mut self.state().rooms;
            rooms.resize_with(rooms.len().max(output + 1), || None);
            let room = match &mut rooms[output] {
                Some(room) => room,
                empty => {
                    let buffer = self.pool.take(self.capacity.saturating_mul(shape.bytes()))?;
                    let (slab, slots) = Slab::split(buffer, shape.bytes());
                    empty.insert(Room {
                        shape,
                        slab,
                        free_slots: slots.into_iter().map(Some).collect(),
                    })
                }
            };
            if let Some(slot) = room.free_slots[place].take_if(|_| room.shape == shape) {
                return Ok(Content::InSlab(slot, shape));
            }
        }
        self.alone(shape).map(Content::Alone)
    }

    fn alone(&self, shape: Shape) -> Result<Stack, Error> {
        Ok(Stack::new(shape, 1, self.pool.take_about(shape.bytes())?))
    }

    /// Records the outcomes from `first_place` on. Whoever brings the last one gets the batch.
    pub fn fill(
        &self,
        first_place: usize,
        outcomes: impl Iterator<Item = Outcome>,
        plan: &Plan,
    ) -> Option<Result<Batch, Error>> {
        let mut state = self.state();
        state.outcomes.resize_with(self.len, Outcome::default);
        for (place, outcome) in (first_place..).zip(outcomes) {
            state.outcomes[place] = outcome;
            state.filled += 1;
        }
        (state.filled == self.len).then(|| self.finish(std::mem::take(&mut state), plan))
    }

    fn finish(&self, state: State, plan: &Plan) -> Result<Batch, Error> {
        let (job, wanted) = (&plan.job, &plan.job.options.wanted);
        let mut batch = Batch { stored: vec![Vec::new(); wanted.stored.len()], ..Batch::default() };
        let mut contents: Vec<_> =
            (0..job.outputs()).map(|_| Vec::with_capacity(self.len)).collect();
        batch.origins.reserve(self.len);
        for outcome in state.outcomes {
            if let Some(error) = outcome.error {
                return Err(*error);
            }
            batch.skipped.extend(outcome.skipped.map(|bad| *bad));
            if let Some(loaded) = outcome.loaded {
                batch.origins.push(loaded.origin);
                batch.targets.extend(loaded.target.map(|target| *target));
                contents.iter_mut().zip(loaded.outputs).for_each(|(all, it)| all.push(it));
                batch.stored.iter_mut().zip(loaded.stored).for_each(|(all, it)| all.push(it));
            }
        }
        let mut slabs = state.rooms.into_iter().map(|room| room.map(|it| it.slab));
        for (number, contents) in contents.into_iter().enumerate() {
            let slab = slabs.next().flatten();
            batch.outputs.push(
                match contents.is_empty().then(|| plan.likely_shape(number)).flatten() {
                    Some(shape) => Output::Stacked(Stack::new(shape, 0, Buffer::new(0)?)),
                    None => self.gather(contents, slab)?,
                },
            );
        }
        let is_ragged = batch.outputs.iter().any(|it| matches!(it, Output::Each(_)));
        self.pool.is_ragged.store(is_ragged, Relaxed);
        let labelled = batch.origins.iter().take_while(|_| wanted.labels);
        batch.labels =
            labelled.filter_map(|it| job.sources.datasets()[it.source].label(it.row)).collect();
        Ok(batch)
    }

    fn gather(&self, mut contents: Vec<Content>, slab: Option<Slab>) -> Result<Output, Error> {
        let (count, first) = (contents.len(), contents.first().and_then(Content::shape));
        let Some(shape) = first.filter(|_| contents.iter().all(|it| it.shape() == first)) else {
            let item = |content| match content {
                Content::InSlab(slot, shape) => self.alone(shape).map(|mut stack| {
                    stack.bytes_mut().copy_from_slice(&slot);
                    Item::Native(stack)
                }),
                Content::Alone(stack) => Ok(Item::Native(stack)),
                Content::Foreign(it) => Ok(Item::Foreign(it)),
            };
            return contents.into_iter().map(item).collect::<Result<_, _>>().map(Output::Each);
        };
        if count == self.len && contents.iter().all(|it| matches!(it, Content::InSlab(..))) {
            drop(contents);
            let buffer = slab.and_then(Slab::join).expect("every slot has been dropped");
            return Ok(Output::Stacked(Stack::new(shape, count, buffer)));
        }
        let mut buffer = self.pool.take(self.capacity * shape.bytes())?;
        for (out, content) in buffer.chunks_exact_mut(shape.bytes()).zip(&mut contents) {
            out.copy_from_slice(content.bytes_mut());
        }
        Ok(Output::Stacked(Stack::new(shape, count, buffer)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        forebay_tiers::lock(&self.state)
    }
}
