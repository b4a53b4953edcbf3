//! Takes one sample from its file, through the transform list, to its place in a batch.

use forebay_dataset::{Dataset, Feed, ReadError, SampleReader};
use forebay_image::{DecodeScratch, Dtype, Format, RenderScratch, Rendering, TransformError, View};
use forebay_order::{Dealt, Home, Random, derive};

use crate::assembly::{Content, Loaded};
use crate::stats::{Stats, Stopwatch};
use crate::target::Tracked;
use crate::{BadSample, Error, Job, Stack, open_image};

/// One thread's memory and counts.
pub(crate) struct Workbench {
    reader: SampleReader,
    decode: DecodeScratch,
    render: RenderScratch,
    pub stats: Stats,
    pub stopwatch: Stopwatch,
}

impl Workbench {
    pub fn new(dataset: &Dataset) -> Self {
        let (decode, render, stats) = Default::default();
        Self { reader: dataset.reader(), decode, render, stats, stopwatch: Stopwatch::start() }
    }
}

/// One attempt to fill a position.
pub(crate) struct Task<'a> {
    pub job: &'a Job,
    pub feed: &'a Feed,
    pub dealt: Dealt,
    /// Its slot, unless it is a substitute.
    pub turn: Option<usize>,
    pub seed: u64,
    /// Gives the place of the final image.
    pub room: &'a dyn Fn(Format) -> Result<Content, Error>,
}

impl<'a> Task<'a> {
    pub fn load(&self, workbench: &mut Workbench) -> Result<Loaded, Error> {
        let (row, wanted, mut tracked) = (self.row(), &self.job.options.wanted, None);
        if wanted.labels && self.job.dataset.label(row).is_none() {
            return Err(self.bad("it has no label"));
        }
        let image = if wanted.needs_images() {
            self.image(&mut tracked, workbench)?
        } else {
            Content::NotWanted
        };
        let mut target = None;
        if let Some(tracked) = tracked.filter(|_| wanted.targets) {
            target = Some(Box::new(tracked.finish(wanted).map_err(|cause| self.bad(cause))?));
            workbench.stats.transform_time += workbench.stopwatch.lap();
        }
        let mut stored = Vec::new();
        for nth in (usize::from(wanted.needs_images())..).take(wanted.stored.len()) {
            let bytes = self
                .feed
                .read(&mut workbench.reader, self.turn, self.job.need(&self.dealt), nth)
                .map_err(|it| self.unreadable(it))?;
            workbench.stats.bytes_read += bytes.map_or(0, <[u8]>::len) as u64;
            stored.push(bytes.map(Vec::from));
            workbench.stats.storage_time += workbench.stopwatch.lap();
        }
        Ok(Loaded { row, image, stored, target })
    }

    fn image(
        &self,
        tracked: &mut Option<Tracked<'a>>,
        workbench: &mut Workbench,
    ) -> Result<Content, Error> {
        let stages = &self.job.pipeline.stages;
        // Callbacks get the seed itself, so their generators share nothing with this one.
        let mut random = Random::new(derive(self.seed, 0));
        let (mut content, mut dtype) = self.first_pass(tracked, &mut random, workbench)?;
        for (number, stage) in stages.iter().enumerate() {
            workbench.stats.transform_time += workbench.stopwatch.lap();
            let is_last = number + 1 == stages.len();
            let mut image = match content {
                Content::Alone(image) if !is_last || stage.callback.is_some() => image,
                _ => break,
            };
            if let Some(callback) = &stage.callback {
                let failed = |raised| Error::Callback {
                    path: self.job.dataset.whereabouts(self.row()),
                    raised,
                };
                if is_last {
                    let result = callback.finish(image, self.seed);
                    workbench.stats.callback_time += workbench.stopwatch.lap();
                    return result.map(Content::Foreign).map_err(failed);
                }
                (image, dtype) = callback.map(image, self.seed).map_err(failed)?;
                workbench.stats.callback_time += workbench.stopwatch.lap();
            }
            (content, dtype) =
                self.later_pass(number + 1, &image, dtype, tracked, &mut random, workbench)?;
        }
        Ok(content)
    }

    fn first_pass(
        &self,
        tracked: &mut Option<Tracked<'a>>,
        random: &mut Random,
        workbench: &mut Workbench,
    ) -> Result<(Content, Dtype), Error> {
        let Workbench { reader, decode, render, stats, stopwatch } = workbench;
        let Job { dataset, options, cache, pipeline, .. } = self.job;
        let mut draw = |size, may_shrink| {
            if dataset.meta().has_boxes && (options.wanted.targets || pipeline.looks_at_boxes) {
                let objects = Tracked::new(dataset.annotations(self.row()), size, &options.wanted);
                *tracked = Some(objects.map_err(|cause| self.bad(cause))?);
            }
            let objects = tracked.as_mut().map(|it| &mut it.objects);
            let rendering =
                pipeline.stages[0].pass.draw(size, Dtype::Uint8, may_shrink, objects, random);
            rendering.map_err(|error| self.untransformable(error))
        };
        let mut write = |rendering: &Rendering, region: View<u8>| {
            self.write(0, rendering, |format, out| rendering.render(region, render, format, out))
        };
        if let Some(image) = cache.get(self.dealt.sample as usize) {
            stats.cache_hits += 1;
            let rendering = draw(image.size(), false)?;
            return write(&rendering, image.crop(rendering.region()));
        }

        let bytes = self
            .feed
            .require(reader, self.turn, self.job.need(&self.dealt), 0)
            .map_err(|it| self.unreadable(it))?;
        stats.bytes_read += bytes.len() as u64;
        stats.storage_time += stopwatch.lap();
        let open =
            || open_image(dataset, bytes, options.apply_exif).map_err(|error| self.bad(error));
        let mut encoded = open()?;
        let size = encoded.size();
        stats.decode_time += stopwatch.lap();
        let rendering = draw(size, options.fast_decode && encoded.can_shrink())?;
        stats.transform_time += stopwatch.lap();
        if self.dealt.home == Home::Rank && cache.has_room_for(size) {
            if let Ok(image) = encoded.decode(&size.rect(), 1, decode) {
                cache.insert(self.dealt.sample as usize, image);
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
        tracked: &mut Option<Tracked>,
        random: &mut Random,
        workbench: &mut Workbench,
    ) -> Result<(Content, Dtype), Error> {
        let size = image.format().size;
        let objects = tracked.as_mut().map(|it| &mut it.objects);
        let rendering =
            self.job.pipeline.stages[number].pass.draw(size, dtype, false, objects, random);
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

    fn row(&self) -> usize {
        self.job.dataset.row(self.dealt.sample as usize)
    }

    pub fn bad(&self, cause: impl ToString) -> Error {
        let (row, cause) = (self.row(), cause.to_string());
        Error::Sample(BadSample { row, path: self.job.dataset.whereabouts(row), cause })
    }

    fn unreadable(&self, error: ReadError) -> Error {
        match error {
            ReadError::Sample(cause) => self.bad(cause),
            error => error.into(),
        }
    }

    fn untransformable(&self, error: TransformError) -> Error {
        match error {
            TransformError::Unfit(cause) => self.bad(cause),
            TransformError::Invalid(cause) => Error::Invalid(cause),
        }
    }
}
