//! Changes of colour, blurs and warps, on planes of bytes and with PIL's arithmetic.

mod colour;
mod filter;
mod warp;

use forebay_order::Random;
pub use warp::Warp;

use crate::pixels::{Flips, Size, View, reserve};
use crate::store::store;
use crate::values::Values;
use crate::{Dtype, Filter, Format, vectorised};

/// What is done to an image by some amount. It keeps the image's size.
#[derive(Clone, Copy, Debug)]
pub enum Effect {
    /// By a factor, like the next three: 1 changes nothing.
    Brightness,
    /// Away from the mean grey.
    Contrast,
    /// Away from each pixel's grey.
    Saturation,
    /// Away from a smoothed copy.
    Sharpness,
    /// By a share of the colour circle.
    Hue,
    /// Inverts the values from a threshold on.
    Solarize,
    /// Adds to the values below 128.
    BrightenDark,
    /// Keeps some bits.
    Posterize,
    /// Stretches each channel to the whole range.
    AutoContrast,
    /// Flattens each channel's histogram.
    Equalize,
    /// Takes one of the six orders of the channels.
    Permute,
    /// With a kernel of this size, and the amount as its sigma.
    Blur(Size),
    /// Moves pixels, and fills what is left with a colour.
    Warp(Warp, Filter, [u8; 3]),
}

/// The amounts that an effect can have, all equally likely.
#[derive(Clone, Debug)]
pub enum Amounts {
    /// Any in a range.
    Between(f64, f64),
    /// At least one.
    Among(Vec<f64>),
}

impl Amounts {
    pub(crate) fn draw(&self, random: &mut Random) -> f64 {
        match self {
            Self::Between(low, high) => random.uniform(*low, *high),
            Self::Among(values) => values[random.below(values.len() as u64) as usize],
        }
    }
}

type Planes<'a> = [&'a mut [u8]; 3];

/// The memory that effects work in.
#[derive(Default)]
pub(crate) struct Canvas {
    planes: Vec<u8>,
    spare: Vec<u8>,
    floats: Vec<f32>,
}

impl Canvas {
    pub fn apply(
        &mut self,
        image: View<u8>,
        flips: Flips,
        effects: &[(Effect, f64)],
    ) -> View<'_, u8> {
        let (Self { planes, spare, floats }, size) = (self, image.size());
        let format = Format { size, dtype: Dtype::Uint8, channels_last: false };
        let bytes = &mut reserve(planes, format.bytes())[..format.bytes()];
        store(image, flips, &Values::new(Dtype::Uint8), format, bytes);
        let (red, rest) = bytes.split_at_mut(size.area());
        let (green, blue) = rest.split_at_mut(size.area());
        let mut planes = [red, green, blue];
        for &(effect, amount) in effects {
            let (planes, factor) = (&mut planes, amount as f32);
            match effect {
                Effect::Brightness => colour::blend_with(planes, 0, factor),
                Effect::Contrast => colour::contrast(planes, factor),
                Effect::Saturation => colour::saturate(planes, factor),
                Effect::Sharpness => {
                    planes.iter_mut().for_each(|it| filter::sharpen(it, size, factor, spare))
                }
                Effect::Hue => colour::turn_hue(planes, factor),
                Effect::Solarize => colour::solarize(planes, amount),
                Effect::BrightenDark => colour::brighten_dark(planes, amount as u8),
                Effect::Posterize => colour::posterize(planes, amount as u32),
                Effect::AutoContrast => planes.iter_mut().for_each(|it| colour::stretch(it)),
                Effect::Equalize => planes.iter_mut().for_each(|it| colour::equalize(it)),
                Effect::Permute => {
                    planes.rotate_left(amount as usize % 3);
                    planes.swap(0, amount as usize / 3 % 2);
                }
                Effect::Blur(kernel) => filter::blur(planes, size, kernel, amount, floats),
                Effect::Warp(warp, filter, fill) => {
                    warp::apply(planes, size, warp.matrix(amount, size), filter, fill, spare);
                }
            }
        }
        let (pixels, [red, green, blue]) = (reserve(spare, format.bytes()), planes);
        vectorised(
            #[inline(always)]
            || {
                for (pixel, ((r, g), b)) in
                    pixels.as_chunks_mut().0.iter_mut().zip(red.iter().zip(&*green).zip(&*blue))
                {
                    *pixel = [*r, *g, *b];
                }
            },
        );
        View::new(spare, size)
    }
}
