//! What is done to each sample and to each batch.

use std::any::Any;

use forebay_image::{Dtype, Format, Mix, Pass, Size, Transform};
use forebay_order::{Random, derive};

use crate::tree::Chosen;
use crate::{Batch, Error, Stack, Tree};

/// A value of the caller's language, which the loader only carries.
pub type Foreign = Box<dyn Any + Send>;

/// What a callback has made of an image.
pub enum Called {
    /// A channels-last image of bytes or 32-bit floats, and the type that it counts as.
    Image(Stack, Dtype),
    /// The sample's result. No further step runs.
    Done(Foreign),
}

/// The caller's own code in a transform list. It runs on the loader's threads.
pub trait Callback: Send + Sync {
    /// Gets one planar image and that sample's seed. The last step of a list must be done.
    fn call(&self, image: Stack, seed: u64, is_last: bool) -> Result<Called, Foreign>;
}

/// The caller's own code for a whole batch. Its result goes with the batch.
pub type BatchCallback = Box<dyn Fn(&Batch) -> Result<Foreign, Foreign> + Send + Sync>;

/// An entry of a transform list.
pub enum Step {
    /// One of ours.
    Native(Transform),
    /// One of the caller's.
    Call(Box<dyn Callback>),
}

/// The transforms.
pub struct Pipeline {
    /// Each makes one image of every sample, from a single decode.
    pub views: Vec<Tree<Step>>,
    /// Mixes the images of a batch, and its labels over this many classes.
    pub mixing: Option<(Tree<Mix>, usize)>,
    /// Runs last.
    pub on_batch: Option<BatchCallback>,
}

impl Pipeline {
    /// One view with these transforms.
    pub fn of(transforms: Vec<Transform>) -> Self {
        let steps = transforms.into_iter().map(|it| Tree::Leaf(Step::Native(it))).collect();
        Self { views: vec![Tree::All(steps)], mixing: None, on_batch: None }
    }

    /// Whether the pixels depend on the boxes.
    pub(crate) fn looks_at_boxes(&self) -> bool {
        use Transform::{RandomIoUCrop, RandomSizedBBoxSafeCrop};
        let looks = |it: &Step| {
            matches!(it, Step::Native(RandomSizedBBoxSafeCrop { .. } | RandomIoUCrop(_)))
        };
        self.views.iter().any(|view| view.any(&looks))
    }

    /// Up to the first callback the types are known, so a wrong list can be refused at once.
    pub(crate) fn check(&self) -> Result<(), Error> {
        for view in 0..self.views.len() {
            let (mut route, mut passes) = (self.route(view, 0, 0), Vec::new());
            while !route.is_over() && route.callback().is_none() {
                passes.push(route.pass());
            }
            Pass::check(&passes).map_err(|it| Error::Invalid(it.to_string()))?;
        }
        Ok(())
    }

    /// What a view's images would be like, for a batch that has none. Callbacks hide it.
    pub(crate) fn likely_format(
        &self,
        view: usize,
        epoch: u64,
        channels_last: bool,
    ) -> Option<Format> {
        let photo = Size { width: 1024, height: 1024 };
        let mut format = Format { size: photo, dtype: Dtype::Uint8, channels_last };
        let mut route = self.route(view, epoch, 0);
        while !route.is_over() && route.callback().is_none() {
            let rendering =
                route.pass().draw(format.size, format.dtype, false, None, &mut route.random);
            format = rendering.ok()?.format(channels_last);
        }
        route.is_over().then_some(format)
    }

    pub(crate) fn route(&self, view: usize, epoch: u64, seed: u64) -> Route<'_> {
        let seed = if view == 0 { seed } else { derive(derive(seed, 2), view as u64) >> 1 };
        let mut steps = Chosen::new();
        self.views[view].choose(epoch, &mut Random::new(derive(seed, 1)), &mut steps);
        steps.reverse();
        // Callbacks get the seed itself, so their generators share nothing with this one.
        Route { steps, seed, random: Random::new(derive(seed, 0)) }
    }
}

/// The steps that are left for one view of one sample.
pub(crate) struct Route<'a> {
    /// The next one last.
    steps: Chosen<'a, Step>,
    pub seed: u64,
    pub random: Random,
}

impl<'a> Route<'a> {
    /// Takes as many native steps as run in one go, which may be none.
    pub fn pass(&mut self) -> Pass<'a> {
        let mut pass = Pass::default();
        while matches!(self.steps.last(), Some(Step::Native(it)) if pass.push(it)) {
            self.steps.pop();
        }
        pass
    }

    /// The next step, if that is a callback.
    pub fn callback(&self) -> Option<&'a dyn Callback> {
        match self.steps.last()? {
            Step::Call(callback) => Some(&**callback),
            Step::Native(_) => None,
        }
    }

    pub fn take_callback(&mut self) -> Option<&'a dyn Callback> {
        self.callback().inspect(|_| _ = self.steps.pop())
    }

    pub fn is_over(&self) -> bool {
        self.steps.is_empty()
    }
}
