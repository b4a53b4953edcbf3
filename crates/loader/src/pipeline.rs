//! Takes one sample from its file, through the transform list, to its place in a batch.

use std::any::Any;

use forebay_image::{
    DecodeScratch, Dtype, Encoded, Format, Pass, RenderScratch, Rendering, Transform,
    TransformError, View,
};
use forebay_order::{Random, derive};

use crate::assembly::Content;
use crate::stats::{Stats, Stopwatch};
use crate::{BadSample, Error, Job, Stack};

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
struct Stage {
    pass: Pass,
    callback: Option<Box<dyn Callback>>,
}

pub(crate) struct Pipeline {
    stages: Vec<Stage>,
}

impl Pipeline {
    pub fn compile(steps: Vec<Step>) -> Result<Self, Error> {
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
        Ok(Self { stages })
    }
}

/// One thread's memory and counts.
pub(crate) struct Workbench {
    file: Vec<u8>,
    decode: DecodeScratch,
    render: RenderScratch,
    pub stats: Stats,
    pub stopwatch: Stopwatch,
}

impl Workbench {
    pub fn new() -> Self {
        let (file, decode, render, stats) = Default::default();
        Self { file, decode, render, stats, stopwatch: Stopwatch::start() }
    }
}

/// One attempt to fill a position.
pub(crate) struct Task<'a> {
    pub job: &'a Job,
    pub sample: usize,
    pub seed: u64,
    /// Gives the place of the final image.
    pub room: &'a dyn Fn(Format) -> Result<Content, Error>,
}

impl Task<'_> {
    pub fn run(&self, workbench: &mut Workbench) -> Result<Content, Error> {
        let stages = &self.job.pipeline.stages;
        // Callbacks get the seed itself, so their generators share nothing with this one.
        let mut random = Random::new(derive(self.seed, 0));
        let (mut content, mut dtype) = self.first_pass(&mut random, workbench)?;
        for (number, stage) in stages.iter().enumerate() {
            workbench.stats.transform_time += workbench.stopwatch.lap();
            let is_last = number + 1 == stages.len();
            let mut image = match content {
                Content::Alone(image) if !is_last || stage.callback.is_some() => image,
                _ => break,
            };
            if let Some(callback) = &stage.callback {
                let failed =
                    |raised| Error::Callback { path: self.job.dataset.path(self.row()), raised };
                if is_last {
                    let result = callback.finish(image, self.seed);
                    workbench.stats.callback_time += workbench.stopwatch.lap();
                    return result.map(Content::Foreign).map_err(failed);
                }
                (image, dtype) = callback.map(image, self.seed).map_err(failed)?;
                workbench.stats.callback_time += workbench.stopwatch.lap();
            }
            (content, dtype) =
                self.later_pass(number + 1, &image, dtype, &mut random, workbench)?;
        }
        Ok(content)
    }

    fn first_pass(
        &self,
        random: &mut Random,
        workbench: &mut Workbench,
    ) -> Result<(Content, Dtype), Error> {
        let Workbench { file, decode, render, stats, stopwatch } = workbench;
        let Job { dataset, options, cache, pipeline, .. } = self.job;
        let mut draw = |size, may_shrink| {
            let rendering = pipeline.stages[0].pass.draw(size, Dtype::Uint8, may_shrink, random);
            rendering.map_err(|error| self.untransformable(error))
        };
        let mut write = |rendering: &Rendering, region: View<u8>| {
            self.write(0, rendering, |format, out| rendering.render(region, render, format, out))
        };
        if let Some(image) = cache.get(self.sample) {
            stats.cache_hits += 1;
            let rendering = draw(image.size(), false)?;
            return write(&rendering, image.crop(rendering.region()));
        }

        let bytes = dataset.read(self.row(), file).map_err(|error| self.bad(error))?;
        stats.bytes_read += bytes.len() as u64;
        stats.storage_time += stopwatch.lap();
        let open = || Encoded::open(bytes, options.apply_exif).map_err(|error| self.bad(error));
        let mut encoded = open()?;
        let size = encoded.size();
        stats.decode_time += stopwatch.lap();
        let rendering = draw(size, options.fast_decode && encoded.can_shrink())?;
        stats.transform_time += stopwatch.lap();
        if cache.has_room_for(size) {
            if let Ok(image) = encoded.decode(&size.rect(), 1, decode) {
                cache.insert(self.sample, image);
                stats.decode_time += stopwatch.lap();
                return write(&rendering, image.crop(rendering.region()));
            }
            // The damage may lie outside the crop, and the cache must not change what fails.
            encoded = open()?;
        }
        let region = encoded.decode(rendering.region(), rendering.shrink(), decode);
        stats.decode_time += stopwatch.lap();
        write(&rendering, region.map_err(|error| self.bad(error))?)
    }

    fn later_pass(
        &self,
        number: usize,
        image: &Stack,
        dtype: Dtype,
        random: &mut Random,
        workbench: &mut Workbench,
    ) -> Result<(Content, Dtype), Error> {
        let size = image.format().size;
        let rendering = self.job.pipeline.stages[number].pass.draw(size, dtype, false, random);
        let rendering = rendering.map_err(|error| self.untransformable(error))?;
        self.write(number, &rendering, |format, out| {
            if image.format().dtype == Dtype::Uint8 {
                let region = View::new(image.bytes(), size).crop(rendering.region());
                rendering.render(region, &mut workbench.render, format, out);
            } else {
                let floats = View::new(bytemuck::cast_slice(image.bytes()), size);
                rendering.render_floats(
                    floats.crop(rendering.region()),
                    &mut workbench.render,
                    format,
                    out,
                );
            }
        })
    }

    /// Has pass `number` rendered in the format that its reader needs.
    fn write(
        &self,
        number: usize,
        rendering: &Rendering,
        render: impl FnOnce(Format, &mut [u8]),
    ) -> Result<(Content, Dtype), Error> {
        let stages = &self.job.pipeline.stages;
        let mut format = rendering.format(false);
        let dtype = format.dtype;
        let mut content = if stages[number].callback.is_some() {
            Content::Alone(Stack::single(format)?)
        } else if number + 1 == stages.len() {
            format.channels_last = self.job.options.channels_last;
            (self.room)(format)?
        } else {
            format.channels_last = true;
            format.dtype = if dtype == Dtype::Uint8 { dtype } else { Dtype::Float32 };
            Content::Alone(Stack::single(format)?)
        };
        render(format, content.bytes_mut());
        Ok((content, dtype))
    }

    pub fn row(&self) -> usize {
        self.job.dataset.row(self.sample)
    }

    pub fn bad(&self, cause: impl ToString) -> Error {
        let (row, cause) = (self.row(), cause.to_string());
        Error::Sample(BadSample { row, path: self.job.dataset.path(row), cause })
    }

    fn untransformable(&self, error: TransformError) -> Error {
        match error {
            TransformError::Unfit(cause) => self.bad(cause),
            TransformError::Invalid(cause) => Error::Invalid(cause),
        }
    }
}
