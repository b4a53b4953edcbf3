//! Decodes a sample's image once, and takes each view of it through its transforms.

use forebay_image::{Dtype, Format, Rect, Rendering, Size, TransformError, View};
use forebay_order::Home;

use super::{Task, Tools, Workbench};
use crate::assembly::{Content, Contents};
use crate::pipeline::Route;
use crate::target::Tracked;
use crate::{Called, Error, Job, Shape, Stack, open_image};

/// A view, with the random choices of its first pass made.
type Begun<'a> = (Route<'a>, Rendering);

impl<'a> Task<'a> {
    pub(super) fn images(
        &self,
        tracked: &mut Option<Tracked<'a>>,
        workbench: &mut Workbench,
    ) -> Result<Contents, Error> {
        let Workbench { readers, decode, tools, .. } = workbench;
        let (Job { options, cache, .. }, sample) = (&*self.plan.job, self.dealt.sample as usize);
        if let Some(image) = cache.get(sample) {
            tools.stats.cache_hits += 1;
            let views = self.begin(image.size(), false, tracked)?;
            return self.finish(views, image, &image.size().rect(), tracked, tools);
        }

        let bytes = self.read_first(readers, tools)?;
        let open =
            || open_image(self.dataset, bytes, options.apply_exif).map_err(|error| self.bad(error));
        let mut encoded = open()?;
        let size = encoded.size();
        tools.stats.decode_time += tools.stopwatch.lap();
        let views = self.begin(size, options.fast_decode && encoded.can_shrink(), tracked)?;
        tools.stats.transform_time += tools.stopwatch.lap();
        if self.dealt.home == Home::Rank && cache.has_room_for(size) {
            if let Ok(image) = encoded.decode(&size.rect(), 1, decode) {
                cache.insert(sample, image);
                tools.stats.decode_time += tools.stopwatch.lap();
                return self.finish(views, image, &size.rect(), tracked, tools);
            }
            // The damage may lie outside the crop, and the cache must not change what fails.
            encoded = open()?;
        }
        let first = &views[0].1;
        let region =
            views[1..].iter().fold(first.region().clone(), |all, it| all.union(it.1.region()));
        let image =
            encoded.decode(&region, first.shrink(), decode).map_err(|error| self.bad(error));
        tools.stats.decode_time += tools.stopwatch.lap();
        self.finish(views, image?, &region, tracked, tools)
    }

    fn begin(
        &self,
        size: Size,
        may_shrink: bool,
        tracked: &mut Option<Tracked<'a>>,
    ) -> Result<Vec<Begun<'a>>, Error> {
        let Job { options, pipeline, looks_at_boxes, .. } = &*self.plan.job;
        if self.dataset.meta().has_boxes && (options.wanted.targets || *looks_at_boxes) {
            let objects =
                Tracked::new(self.dataset.annotations(self.origin.row), size, &options.wanted);
            *tracked = Some(objects.map_err(|cause| self.bad(cause))?);
        }
        let seed = self.plan.order.sample_seed(self.dealt.position);
        // The views share one decode, and so one scale.
        let may_shrink = may_shrink && pipeline.views.len() == 1;
        let begin = |view| {
            let mut route = pipeline.route(view, self.plan.epoch, seed);
            let objects = tracked.as_mut().map(|it| &mut it.objects);
            let rendering =
                route.pass().draw(size, Dtype::Uint8, may_shrink, objects, &mut route.random);
            Ok((route, rendering.map_err(|error| self.untransformable(error))?))
        };
        (0..pipeline.views.len()).map(begin).collect()
    }

    /// `image` is the part of the source under `region`.
    fn finish(
        &self,
        views: Vec<Begun>,
        image: View<u8>,
        region: &Rect,
        tracked: &mut Option<Tracked>,
        tools: &mut Tools,
    ) -> Result<Contents, Error> {
        let finish = |(view, (mut route, rendering)): (usize, Begun)| {
            let (mut content, format) = self.room(view, &route, &rendering)?;
            let source = image.crop(&rendering.region().within(region));
            rendering.render(source, &mut tools.render, format, content.bytes_mut());
            let mut dtype = rendering.format(false).dtype;
            loop {
                tools.stats.transform_time += tools.stopwatch.lap();
                let mut image = match content {
                    Content::Alone(image) if !route.is_over() => image,
                    content => return Ok(content),
                };
                if let Some(callback) = route.take_callback() {
                    let called = callback.call(image, route.seed, route.is_over());
                    tools.stats.callback_time += tools.stopwatch.lap();
                    let path = || self.dataset.whereabouts(self.origin.row);
                    (image, dtype) =
                        match called.map_err(|raised| Error::Callback { path: path(), raised })? {
                            Called::Image(image, dtype) => (image, dtype),
                            Called::Done(result) => return Ok(Content::Foreign(result)),
                        };
                }
                (content, dtype) =
                    self.later_pass(view, &mut route, (&image, dtype), tracked, tools)?;
            }
        };
        views.into_iter().enumerate().map(finish).collect()
    }

    fn later_pass(
        &self,
        view: usize,
        route: &mut Route,
        (image, dtype): (&Stack, Dtype),
        tracked: &mut Option<Tracked>,
        tools: &mut Tools,
    ) -> Result<(Content, Dtype), Error> {
        let Shape::Image(Format { size, dtype: stored, .. }) = image.shape() else {
            unreachable!("passes and callbacks make images");
        };
        let objects = tracked.as_mut().map(|it| &mut it.objects);
        let rendering = route.pass().draw(size, dtype, false, objects, &mut route.random);
        let rendering = rendering.map_err(|error| self.untransformable(error))?;
        let (mut content, format) = self.room(view, route, &rendering)?;
        let (region, scratch, out) = (rendering.region(), &mut tools.render, content.bytes_mut());
        if stored == Dtype::Uint8 {
            rendering.render(View::new(image.bytes(), size).crop(region), scratch, format, out);
        } else {
            let floats = View::new(bytemuck::cast_slice(image.bytes()), size);
            rendering.render_floats(floats.crop(region), scratch, format, out);
        }
        Ok((content, rendering.format(false).dtype))
    }

    /// Room for the result of a pass, in the format that its reader needs.
    fn room(
        &self,
        view: usize,
        route: &Route,
        rendering: &Rendering,
    ) -> Result<(Content, Format), Error> {
        let mut format = rendering.format(false);
        if route.is_over() {
            format.channels_last = self.plan.job.options.channels_last;
            return Ok((self.assembly.room(view, self.place, Shape::Image(format))?, format));
        }
        if route.callback().is_none() {
            format.channels_last = true;
            format.dtype = if format.dtype == Dtype::Uint8 { Dtype::Uint8 } else { Dtype::Float32 };
        }
        Ok((Content::Alone(Stack::single(Shape::Image(format))?), format))
    }

    fn untransformable(&self, error: TransformError) -> Error {
        match error {
            TransformError::Unfit(cause) => self.bad(cause),
            TransformError::Invalid(cause) => Error::Invalid(cause),
        }
    }
}
