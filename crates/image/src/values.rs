//! Folds type conversions, normalisation and erasing into one map for each channel, and patches.

use forebay_order::Random;

use crate::{Dtype, Erasure, Rect, Size, Transform, TransformError, draw};

/// `value * scale + bias`, for each channel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Affine {
    scale: [f64; 3],
    bias: [f64; 3],
}

impl Affine {
    pub const IDENTITY: Self = Self::scaling(1.0);

    const fn scaling(factor: f64) -> Self {
        Self { scale: [factor; 3], bias: [0.0; 3] }
    }

    pub fn standardising(mean: [f64; 3], std: [f64; 3]) -> Self {
        Self { scale: std.map(|std| 1.0 / std), bias: [0, 1, 2].map(|c| -mean[c] / std[c]) }
    }

    fn then(self, next: Self) -> Self {
        Self {
            scale: [0, 1, 2].map(|c| self.scale[c] * next.scale[c]),
            bias: [0, 1, 2].map(|c| self.bias[c] * next.scale[c] + next.bias[c]),
        }
    }

    /// The scale and the bias of `channel`.
    pub fn of(&self, channel: usize) -> (f32, f32) {
        (self.scale[channel] as f32, self.bias[channel] as f32)
    }
}

/// An erased rectangle, and the map that later steps put its content through.
pub(crate) struct Patch {
    pub rect: Rect,
    pub content: Erasure,
    pub noise: Random,
    pub affine: Affine,
}

pub(crate) struct Values {
    pub dtype: Dtype,
    pub affine: Affine,
    pub patches: Vec<Patch>,
    /// Floats that are still on the 0..255 scale.
    unscaled: bool,
}

impl Values {
    pub fn new(dtype: Dtype) -> Self {
        Self { dtype, affine: Affine::IDENTITY, patches: Vec::new(), unscaled: false }
    }

    /// Makes the random choices for an image of `size` and `dtype`.
    pub fn draw<'a>(
        mut transforms: impl Iterator<Item = &'a Transform>,
        size: Size,
        dtype: Dtype,
        random: &mut Random,
    ) -> Result<Self, TransformError> {
        let mut values = Self::new(dtype);
        transforms.try_for_each(|transform| values.push(transform, size, random))?;
        Ok(values)
    }

    fn push(
        &mut self,
        transform: &Transform,
        size: Size,
        random: &mut Random,
    ) -> Result<(), TransformError> {
        let is_bytes = self.dtype == Dtype::Uint8;
        let invalid = |message: &str| Err(TransformError::Invalid(message.into()));
        match *transform {
            Transform::ToDtype { dtype, scale } => {
                match (is_bytes, dtype == Dtype::Uint8) {
                    (true, false) if scale => self.map(Affine::scaling(1.0 / 255.0)),
                    (true, false) => self.unscaled = true,
                    // torchvision's factor, which makes truncation send 1.0 to 255.
                    (false, true) if scale => self.map(Affine::scaling(255.999)),
                    _ => {}
                }
                self.dtype = dtype;
            }
            Transform::Normalize { mean, std } => {
                let is_unit_scale = mean.iter().chain(&std).all(|value| value.abs() <= 1.0);
                if is_bytes {
                    if mean.iter().any(|mean| mean.abs() > 1.0) {
                        return invalid(
                            "Normalize takes mean and std on the 0..1 scale; divide them by 255, \
                             or put ToDtype(\"float32\") before it to keep values in 0..255",
                        );
                    }
                    self.map(Affine::scaling(1.0 / 255.0));
                    self.dtype = Dtype::Float32;
                } else if self.unscaled && is_unit_scale {
                    return invalid(
                        "Normalize has mean and std on the 0..1 scale, but the ToDtype before it \
                         leaves values in 0..255; pass scale=True to ToDtype",
                    );
                }
                self.unscaled = false;
                self.map(Affine::standardising(mean, std));
            }
            Transform::RandomErasing { value: Erasure::Noise, .. } if is_bytes => {
                return invalid(
                    "RandomErasing(value=\"random\") needs float values; put it after Normalize",
                );
            }
            Transform::RandomErasing { probability, ref scale, ref ratio, value: content } => {
                if random.chance(probability)
                    && let Some(rect) = draw::erased(size, scale, ratio, random)
                {
                    let noise = Random::new(random.next_u64());
                    self.patches.push(Patch { rect, content, noise, affine: Affine::IDENTITY });
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn map(&mut self, next: Affine) {
        self.affine = self.affine.then(next);
        self.patches.iter_mut().for_each(|patch| patch.affine = patch.affine.then(next));
    }
}
