//! The final write: flips, maps and converts pixels into their place in a batch.

#[cfg(target_arch = "x86_64")]
mod avx2;

use half::{bf16, f16};

use crate::Erasure;
use crate::pixels::{Flips, Size, View};
use crate::values::{Affine, Patch, Values};

/// The type of an image's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "torch's names")]
pub enum Dtype {
    Uint8,
    Float32,
    Float16,
    Bfloat16,
}

/// How one image lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// Its size.
    pub size: Size,
    /// The type of its values.
    pub dtype: Dtype,
    /// Whether a pixel's three values are neighbours, rather than in three planes.
    pub channels_last: bool,
}

impl Format {
    /// The bytes that it takes.
    pub fn bytes(&self) -> usize {
        let value_bytes = match self.dtype {
            Dtype::Uint8 => 1,
            Dtype::Float16 | Dtype::Bfloat16 => 2,
            Dtype::Float32 => 4,
        };
        3 * self.size.area() * value_bytes
    }

    #[inline(always)]
    fn index(&self, x: usize, y: usize, channel: usize) -> usize {
        let pixel = y * self.size.width + x;
        if self.channels_last { 3 * pixel + channel } else { channel * self.size.area() + pixel }
    }
}

/// A value in a batch.
pub(crate) trait Element: bytemuck::Pod {
    const DTYPE: Dtype;
    fn narrow(value: f32) -> Self;
}

macro_rules! element {
    ($type:ty, $dtype:ident, $narrow:expr) => {
        impl Element for $type {
            const DTYPE: Dtype = Dtype::$dtype;
            #[inline(always)]
            fn narrow(value: f32) -> Self {
                $narrow(value)
            }
        }
    };
}
element!(u8, Uint8, |value| value as u8);
element!(f32, Float32, std::convert::identity);
element!(f16, Float16, f16::from_f32);
element!(bf16, Bfloat16, bf16::from_f32);

/// Pixels that can be stored.
pub(crate) trait Source: Copy + Into<f32> {
    /// Lets a faster kernel write the first columns of every row, and returns how many.
    fn store_fast<E: Element>(
        _: View<Self>,
        _: Flips,
        _: &Affine,
        _: Format,
        _: &mut [E],
    ) -> usize {
        0
    }
}

impl Source for f32 {}

impl Source for u8 {
    #[cfg(target_arch = "x86_64")]
    fn store_fast<E: Element>(
        image: View<u8>,
        flips: Flips,
        affine: &Affine,
        format: Format,
        out: &mut [E],
    ) -> usize {
        avx2::store(image, flips, affine, format, out)
    }
}

/// Fills `out`, which must be aligned for the type and have exactly the format's bytes.
pub(crate) fn store<S: Source>(
    image: View<S>,
    flips: Flips,
    values: &Values,
    format: Format,
    out: &mut [u8],
) {
    use bytemuck::cast_slice_mut as cast;
    assert!(image.size() == format.size && out.len() == format.bytes());
    match format.dtype {
        Dtype::Uint8 => store_as::<S, u8>(image, flips, values, format, out),
        Dtype::Float32 => store_as::<S, f32>(image, flips, values, format, cast(out)),
        Dtype::Float16 => store_as::<S, f16>(image, flips, values, format, cast(out)),
        Dtype::Bfloat16 => store_as::<S, bf16>(image, flips, values, format, cast(out)),
    }
}

fn store_as<S: Source, E: Element>(
    image: View<S>,
    flips: Flips,
    values: &Values,
    format: Format,
    out: &mut [E],
) {
    let done = S::store_fast(image, flips, &values.affine, format, out);
    if done < format.size.width {
        store_from_column(done, image, flips, &values.affine, format, out);
    }
    for patch in &values.patches {
        store_patch(patch, format, out);
    }
}

fn store_from_column<S: Source, E: Element>(
    first: usize,
    image: View<S>,
    flips: Flips,
    affine: &Affine,
    format: Format,
    out: &mut [E],
) {
    let size = format.size;
    for y in 0..size.height {
        let pixels = image.pixels(flips.row(y, size));
        for channel in 0..3 {
            let (scale, bias) = affine.of(channel);
            for x in first..size.width {
                let value: f32 = pixels[flips.column(x, size)][channel].into();
                out[format.index(x, y, channel)] = E::narrow(value * scale + bias);
            }
        }
    }
}

fn store_patch<E: Element>(patch: &Patch, format: Format, out: &mut [E]) {
    let mut noise = patch.noise.clone().normals();
    for channel in 0..3 {
        let (scale, bias) = patch.affine.of(channel);
        for y in patch.rect.rows.clone() {
            let indices = patch.rect.columns.clone().map(|x| format.index(x, y, channel));
            match patch.content {
                Erasure::Constant(colour) => {
                    let value = E::narrow(colour[channel] * scale + bias);
                    indices.for_each(|index| out[index] = value);
                }
                Erasure::Noise => (indices.zip(&mut noise))
                    .for_each(|(index, value)| out[index] = E::narrow(value * scale + bias)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use forebay_order::Random;

    use super::*;

    fn fastest_equals_portable<E: Element>() {
        let mut random = Random::new(2);
        let mut values = Values::new(E::DTYPE);
        values.affine = Affine::standardising([100.0, -3.0, 0.0], [0.7, 57.0, 1.0]);
        for (width, case) in
            [1, 7, 8, 9, 16, 37, 256].into_iter().flat_map(|w| (0..8).map(move |c| (w, c)))
        {
            let size = Size { width, height: width };
            let pixels: Vec<u8> = (0..3 * size.area()).map(|_| random.next_u64() as u8).collect();
            let image = View::new(&pixels, size);
            let flips = Flips { columns: case & 1 != 0, rows: case & 2 != 0 };
            let format = Format { size, dtype: E::DTYPE, channels_last: case & 4 != 0 };
            let mut expected = vec![E::zeroed(); pixels.len()];
            store_from_column(0, image, flips, &values.affine, format, &mut expected);
            let mut buffer = vec![0u8; format.bytes() + 128];
            for misalignment in [0, 4] {
                let start = buffer.as_ptr().align_offset(64) + misalignment;
                let out = &mut buffer[start..][..format.bytes()];
                store(image, flips, &values, format, out);
                assert!(out == bytemuck::cast_slice::<E, u8>(&expected), "{format:?} {flips:?}");
            }
        }
    }

    #[test]
    fn the_fastest_kernel_equals_the_portable_one() {
        fastest_equals_portable::<u8>();
        fastest_equals_portable::<f32>();
        fastest_equals_portable::<f16>();
        fastest_equals_portable::<bf16>();
    }
}
