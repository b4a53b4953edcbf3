//! A transform list, compiled.

use std::any::Any;

use forebay_image::{Dtype, Format, Pass, Size, Transform};
use forebay_order::Random;

use crate::{Error, Job, Stack};

/// A value of the caller's language, which the loader only carries.
pub type Foreign = Box<dyn Any + Send>;

/// The caller's own code in a transform list. It runs on the loader's threads, and is given one
/// planar image and that sample's seed.
pub trait Callback: Send + Sync {
    /// For a callback that native transforms follow. It returns a channels-last image of bytes or
    /// 32-bit floats, and the type that the image counts as.
    fn map(&self, image: Stack, seed: u64) -> Result<(Stack, Dtype), Foreign>;

    /// For a callback that ends the list, and so may return anything.
    fn finish(&self, image: Stack, seed: u64) -> Result<Foreign, Foreign>;
}

/// An entry of a transform list.
pub enum Step {
    /// One of ours.
    Native(Transform),
    /// One of the caller's.
    Call(Box<dyn Callback>),
}

/// A pass, and the callback that receives its result.
pub(crate) struct Stage {
    pub pass: Pass,
    pub callback: Option<Box<dyn Callback>>,
}

pub(crate) struct Pipeline {
    pub stages: Vec<Stage>,
    /// Whether the pixels depend on the boxes.
    pub looks_at_boxes: bool,
}

impl Pipeline {
    pub fn compile(steps: Vec<Step>) -> Result<Self, Error> {
        let looks_at_boxes = steps
            .iter()
            .any(|it| matches!(it, Step::Native(Transform::RandomSizedBBoxSafeCrop { .. })));
        let mut stages = Vec::new();
        let mut steps = steps.into_iter().peekable();
        while stages.is_empty() || steps.peek().is_some() {
            let (mut natives, mut callback) = (Vec::new(), None);
            while callback.is_none()
                && let Some(step) = steps.next()
            {
                match step {
                    Step::Native(transform) => natives.push(transform),
                    Step::Call(call) => callback = Some(call),
                }
            }
            let (earlier, pass) = Pass::compile(natives);
            stages.extend(earlier.into_iter().map(|pass| Stage { pass, callback: None }));
            stages.push(Stage { pass, callback });
        }
        // Up to the first callback the types are known, so a wrong list can be refused now.
        let known = stages.split_inclusive(|stage| stage.callback.is_some()).take(1).flatten();
        Pass::check(known.map(|stage| &stage.pass)).map_err(|e| Error::Invalid(e.to_string()))?;
        Ok(Self { stages, looks_at_boxes })
    }
}

impl Job {
    /// What the images of a batch would be like, for a batch that has none. Callbacks hide it.
    pub fn likely_format(&self) -> Option<Format> {
        let photo = Format {
            size: Size { width: 1024, height: 1024 },
            dtype: Dtype::Uint8,
            channels_last: false,
        };
        self.pipeline.stages.iter().try_fold(photo, |format, stage| {
            let rendering =
                stage.pass.draw(format.size, format.dtype, false, None, &mut Random::new(0));
            rendering
                .ok()
                .filter(|_| stage.callback.is_none())
                .map(|it| it.format(self.options.channels_last))
        })
    }
}
