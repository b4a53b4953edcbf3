//! MixUp and CutMix: each image of a batch takes a share of the one before it.

use forebay_order::Random;
use half::{bf16, f16};

use crate::store::Element;
use crate::{Dtype, Format, Rect, TransformError, vectorised};

/// A batch is gone through in strips of this many values, so that each is read from memory once.
const STRIP: usize = 4096;

/// Each has the parameter of the beta distribution that the share is drawn from.
#[derive(Clone, Copy, Debug)]
pub enum Mix {
    /// Blends whole images.
    Up(f64),
    /// Pastes a rectangle.
    Cut(f64),
}

impl Mix {
    /// Returns the share that each image keeps of itself.
    pub fn apply(
        self,
        images: &mut [u8],
        format: Format,
        random: &mut Random,
    ) -> Result<f32, TransformError> {
        match self {
            Self::Up(alpha) => {
                let kept = random.beta(alpha) as f32;
                match format.dtype {
                    Dtype::Float32 => blend::<f32>(images, format, kept),
                    Dtype::Float16 => blend::<f16>(images, format, kept),
                    Dtype::Bfloat16 => blend::<bf16>(images, format, kept),
                    Dtype::Uint8 => {
                        let cause = "MixUp needs float values; put it after Normalize";
                        return Err(TransformError::Invalid(cause.into()));
                    }
                }
                Ok(kept)
            }
            Self::Cut(alpha) => {
                let reach = 0.5 * (1.0 - random.beta(alpha)).sqrt();
                let [columns, rows] = [format.size.width, format.size.height].map(|len| {
                    let (centre, half) =
                        (random.below(len as u64) as usize, (reach * len as f64) as usize);
                    centre.saturating_sub(half)..len.min(centre + half)
                });
                let rect = Rect { columns, rows };
                paste(images, format, &rect);
                Ok(1.0 - rect.size().area() as f32 / format.size.area() as f32)
            }
        }
    }
}

fn blend<E: Element + Into<f32>>(images: &mut [u8], format: Format, kept: f32) {
    let (values, len) = (bytemuck::cast_slice_mut::<u8, E>(images), 3 * format.size.area());
    vectorised(
        #[inline(always)]
        move || {
            let mut before = [E::zeroed(); STRIP];
            for start in (0..len).step_by(STRIP) {
                let before = &mut before[..STRIP.min(len - start)];
                before.copy_from_slice(&values[values.len() - len + start..][..before.len()]);
                for image in values.chunks_exact_mut(len) {
                    for (own, before) in image[start..].iter_mut().zip(before.iter_mut()) {
                        let other = std::mem::replace(before, *own).into();
                        *own = E::narrow(other * (1.0 - kept) + (*own).into() * kept);
                    }
                }
            }
        },
    );
}

fn paste(images: &mut [u8], format: Format, rect: &Rect) {
    let planes = if format.channels_last { 1 } else { 3 };
    let pixel = format.bytes() / format.size.area() / planes;
    let rows = (0..planes)
        .flat_map(|plane| rect.rows.clone().map(move |y| plane * format.size.height + y));
    let starts: Vec<_> =
        rows.map(|row| (row * format.size.width + rect.columns.start) * pixel).collect();
    let (len, mut images) = (rect.columns.len() * pixel, images.chunks_exact_mut(format.bytes()));
    // The first image holds on to the patch that is on its way, and ends with the last one's.
    let Some(first) = images.next() else { return };
    for image in images {
        starts.iter().for_each(|&at| first[at..][..len].swap_with_slice(&mut image[at..][..len]));
    }
}
