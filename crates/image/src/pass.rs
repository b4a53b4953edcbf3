//! Groups transforms into passes, and runs one on an image.

use forebay_order::Random;
use smallvec::SmallVec;

use crate::effect::Canvas;
use crate::geometry::{Geometry, leave_shrinking_to_decoder, size_after};
use crate::pixels::Flips;
use crate::store::store;
use crate::values::Values;
use crate::{
    Amounts, Dtype, Effect, Format, Objects, Rect, Size, Transform, TransformError, View, draw,
};

/// Transforms that run in one go: geometry first, then effects, then values.
#[derive(Default)]
pub struct Pass<'a> {
    geometry: SmallVec<[&'a Transform; 4]>,
    effects: Vec<(&'a Effect, &'a Amounts)>,
    values: SmallVec<[&'a Transform; 4]>,
}

impl<'a> Pass<'a> {
    /// Adds a transform, unless the result would differ from that of a pass of its own.
    pub fn push(&mut self, transform: &'a Transform) -> bool {
        let can_take = self.can_take(transform);
        match transform {
            _ if !can_take => {}
            Transform::Effect(effect, amounts) => self.effects.push((effect, amounts)),
            _ if changes_values(transform) => self.values.push(transform),
            _ => self.geometry.push(transform),
        }
        can_take
    }

    fn can_take(&self, transform: &Transform) -> bool {
        use Transform::*;
        match (transform, &self.values[..]) {
            (SanitizeBoundingBoxes(_), _) | (Effect(..), []) => true,
            // Truncating to bytes cannot be folded into a map.
            (_, [_, .., ToDtype { dtype: Dtype::Uint8, .. }]) => false,
            _ if changes_values(transform) => true,
            // A flip may go ahead of whatever treats all pixels alike.
            (RandomHorizontalFlip { .. } | RandomVerticalFlip { .. }, values) => {
                !values.iter().any(|value| matches!(value, RandomErasing { .. }))
                    && !self.effects.iter().any(|it| matches!(it.0, crate::Effect::Warp(..)))
            }
            (_, values) => values.is_empty() && self.effects.is_empty(),
        }
    }

    /// Finds what keeps these passes, run in turn on a decoded image, from working on any image.
    pub fn check(passes: &[Self]) -> Result<(), TransformError> {
        let (pixel, random) = (Size { width: 1, height: 1 }, &mut Random::new(0));
        let mut dtype = Dtype::Uint8;
        for pass in passes {
            dtype = pass.draw_values(pixel, dtype, random)?.dtype;
        }
        // Only all of them together tell which scale the values are on.
        let transforms = passes.iter().flat_map(|pass| pass.values.iter().copied());
        Values::draw(transforms, pixel, Dtype::Uint8, random).map(drop)
    }

    fn draw_values(
        &self,
        size: Size,
        dtype: Dtype,
        random: &mut Random,
    ) -> Result<Values, TransformError> {
        if dtype != Dtype::Uint8 && !self.effects.is_empty() {
            return Err(TransformError::Invalid(
                "colour transforms, blurs and warps work on uint8; put them before ToDtype and Normalize".into(),
            ));
        }
        Values::draw(self.values.iter().copied(), size, dtype, random)
    }

    /// The scales, the biases and the type that turn bytes into what these value transforms give.
    pub fn affine(transforms: &[Transform]) -> Result<([(f32, f32); 3], Dtype), TransformError> {
        let values = Values::draw(
            transforms.iter(),
            Size { width: 1, height: 1 },
            Dtype::Uint8,
            &mut Random::new(0),
        )?;
        Ok(([0, 1, 2].map(|channel| values.affine.of(channel)), values.dtype))
    }

    /// Makes the random choices for one image. With `may_shrink`, the result may ask for a source
    /// that the decoder has scaled down, which changes the pixels a little. `objects` move along.
    pub fn draw(
        &self,
        source: Size,
        dtype: Dtype,
        may_shrink: bool,
        mut objects: Option<&mut Objects>,
        random: &mut Random,
    ) -> Result<Rendering, TransformError> {
        let mut steps = Vec::new();
        for &transform in &self.geometry {
            let (done, size) = (steps.len(), size_after(source, &steps));
            draw::steps(transform, size, objects.as_deref_mut(), random, &mut steps)?;
            if let Some(objects) = objects.as_deref_mut() {
                steps[done..].iter().for_each(|step| objects.follow(step));
                if let &Transform::SanitizeBoundingBoxes(least) = transform {
                    objects.sanitize(least);
                }
            }
        }
        let (shrink, source) =
            if may_shrink { leave_shrinking_to_decoder(source, &mut steps) } else { (1, source) };
        let geometry = Geometry::new(source, &steps)?;
        let effects = self.effects.iter().map(|(effect, amounts)| (**effect, amounts.draw(random)));
        let effects = effects.collect();
        let values = self.draw_values(geometry.output, dtype, random)?;
        Ok(Rendering { geometry, effects, values, shrink })
    }
}

fn changes_values(transform: &Transform) -> bool {
    use Transform::*;
    matches!(transform, ToDtype { .. } | Normalize { .. } | RandomErasing { .. })
}

/// Memory that one thread reuses from image to image.
#[derive(Default)]
pub struct RenderScratch {
    bytes: [Vec<u8>; 3],
    floats: [Vec<f32>; 3],
    canvas: Canvas,
}

/// A pass with its random choices made for one image.
pub struct Rendering {
    geometry: Geometry,
    effects: Vec<(Effect, f64)>,
    values: Values,
    shrink: usize,
}

impl Rendering {
    /// The factor by which the source must have been scaled down.
    pub fn shrink(&self) -> usize {
        self.shrink
    }

    /// The only part of the source that it reads.
    pub fn region(&self) -> &Rect {
        &self.geometry.region
    }

    /// The format of its result.
    pub fn format(&self, channels_last: bool) -> Format {
        Format { size: self.geometry.output, dtype: self.values.dtype, channels_last }
    }

    /// Writes the result to `out`, given the pixels of [`Self::region`].
    pub fn render(
        &self,
        region: View<u8>,
        scratch: &mut RenderScratch,
        format: Format,
        out: &mut [u8],
    ) {
        self.geometry.apply(region, &mut scratch.bytes, |image| {
            let (image, flips) = match &self.effects[..] {
                [] => (image, self.geometry.flips),
                effects => {
                    (scratch.canvas.apply(image, self.geometry.flips, effects), Flips::default())
                }
            };
            store(image, flips, &self.values, format, out);
        });
    }

    /// The same for a source that is already made of floats.
    pub fn render_floats(
        &self,
        region: View<f32>,
        scratch: &mut RenderScratch,
        format: Format,
        out: &mut [u8],
    ) {
        self.geometry.apply(region, &mut scratch.floats, |image| {
            store(image, self.geometry.flips, &self.values, format, out);
        });
    }
}
