//! Groups transforms into passes, and runs one on an image.

use forebay_order::Random;

use crate::geometry::{Geometry, leave_shrinking_to_decoder, size_after};
use crate::store::store;
use crate::values::Values;
use crate::{Dtype, Format, Objects, Rect, Size, Transform, TransformError, View, draw};

/// Transforms that run in one go: geometry first, then values.
#[derive(Clone, Debug, Default)]
pub struct Pass {
    geometry: Vec<Transform>,
    values: Vec<Transform>,
}

impl Pass {
    /// Compiles a list into as few passes as give the same result, and at least one: the
    /// earlier ones, and the last.
    pub fn compile(transforms: impl IntoIterator<Item = Transform>) -> (Vec<Self>, Self) {
        let (mut passes, mut pass) = (Vec::new(), Self::default());
        for transform in transforms {
            if !pass.can_take(&transform) {
                passes.push(std::mem::take(&mut pass));
            }
            let list =
                if changes_values(&transform) { &mut pass.values } else { &mut pass.geometry };
            list.push(transform);
        }
        (passes, pass)
    }

    fn can_take(&self, transform: &Transform) -> bool {
        use Transform::*;
        match (transform, &self.values[..]) {
            (_, []) | (SanitizeBoundingBoxes(_), _) => true,
            // Truncating to bytes cannot be folded into a map.
            (_, [_, .., ToDtype { dtype: Dtype::Uint8, .. }]) => false,
            // A flip may go ahead of whatever treats all pixels alike.
            (RandomHorizontalFlip { .. } | RandomVerticalFlip { .. }, values) => {
                !values.iter().any(|value| matches!(value, RandomErasing { .. }))
            }
            _ => changes_values(transform),
        }
    }

    /// Finds what keeps these passes, run in turn on a decoded image, from working on any image.
    pub fn check<'a>(passes: impl Iterator<Item = &'a Self>) -> Result<(), TransformError> {
        let transforms = passes.flat_map(|pass| &pass.values);
        Values::draw(transforms, Size { width: 1, height: 1 }, Dtype::Uint8, &mut Random::new(0))
            .map(drop)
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
        for transform in &self.geometry {
            let (done, size) = (steps.len(), size_after(source, &steps));
            draw::steps(transform, size, objects.as_deref(), random, &mut steps)?;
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
        let values = Values::draw(self.values.iter(), geometry.output, dtype, random)?;
        Ok(Rendering { geometry, values, shrink })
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
}

/// A pass with its random choices made for one image.
pub struct Rendering {
    geometry: Geometry,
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
            store(image, self.geometry.flips, &self.values, format, out);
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
