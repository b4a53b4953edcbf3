//! Bilinear and bicubic resizing in PIL's order: along rows, rounded to bytes, then down columns.
//!
//! The kernels are our own for two reasons. They compute any window of the output exactly as the
//! whole would have it, which is what lets a later crop save work without changing a pixel. And
//! they work on three bytes a pixel, where fast_image_resize needs four to be quick.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod taps;

use taps::{Taps, WEIGHT_BITS};

use crate::Filter;
use crate::pixels::{Rect, Size, View, reserve};

/// Rows that the kernels write are padded to whole vectors, plus one for stores that run over.
const VECTOR: usize = 32;

pub(crate) struct Resize {
    columns: Taps,
    rows: Taps,
}

impl Resize {
    /// Plans the `wanted` part of resizing `input` to `output`.
    pub fn new(input: Size, output: Size, filter: Filter, wanted: &Rect) -> Self {
        Self {
            columns: Taps::new(input.width, output.width, filter, wanted.columns.clone()),
            rows: Taps::new(input.height, output.height, filter, wanted.rows.clone()),
        }
    }

    /// The part of the input that it reads.
    pub fn region(&self) -> Rect {
        Rect { columns: self.columns.span.clone(), rows: self.rows.span.clone() }
    }

    /// `across` and `down` are faster kernels; each returns how many rows it has done.
    fn run<'out, T: Resample>(
        &self,
        input: View<T>,
        (between, out): (&mut Vec<T>, &'out mut Vec<T>),
        across: impl Fn(&Taps, View<T>, &mut [T], usize) -> usize,
        down: impl Fn(&Taps, &[T], &mut [T], usize) -> usize,
    ) -> View<'out, T> {
        let size = Size { width: self.columns.runs.len(), height: self.rows.runs.len() };
        let stride = (3 * size.width).next_multiple_of(VECTOR) + VECTOR;
        let between = reserve(between, stride * input.size().height);
        for y in across(&self.columns, input, between, stride)..input.size().height {
            let pixels = between[y * stride..].as_chunks_mut().0;
            for (pixel, (first, weights)) in pixels.iter_mut().zip(self.columns.iter()) {
                let inputs = &input.pixels(y)[first..];
                *pixel = [0, 1, 2].map(|c| T::weigh(inputs.iter().map(|pixel| pixel[c]), weights));
            }
        }
        let out = reserve(out, stride * size.height);
        let done = down(&self.rows, between, out, stride);
        for (row, (first, weights)) in out.chunks_mut(stride).zip(self.rows.iter()).skip(done) {
            for (x, value) in row[..3 * size.width].iter_mut().enumerate() {
                let column = between[first * stride + x..].iter().step_by(stride);
                *value = T::weigh(column.copied(), weights);
            }
        }
        View::with_stride(out, size, stride)
    }
}

/// A type that images are made of between steps.
pub(crate) trait Resample: Copy + Default + Into<f32> {
    fn from_f32(value: f32) -> Self;

    fn weigh(values: impl Iterator<Item = Self>, weights: &[i16]) -> Self;

    fn resize<'out>(
        resize: &Resize,
        input: View<Self>,
        between: &mut Vec<Self>,
        out: &'out mut Vec<Self>,
    ) -> View<'out, Self> {
        resize.run(input, (between, out), |_, _, _, _| 0, |_, _, _, _| 0)
    }
}

impl Resample for u8 {
    fn from_f32(value: f32) -> Self {
        value as u8
    }

    fn weigh(values: impl Iterator<Item = u8>, weights: &[i16]) -> u8 {
        let sum: i32 = values.zip(weights).map(|(v, &w)| i32::from(v) * i32::from(w)).sum();
        ((sum + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS).clamp(0, 255) as u8
    }

    #[cfg(target_arch = "x86_64")]
    fn resize<'out>(
        resize: &Resize,
        input: View<u8>,
        between: &mut Vec<u8>,
        out: &'out mut Vec<u8>,
    ) -> View<'out, u8> {
        resize.run(input, (between, out), avx2::across, avx2::down)
    }
}

impl Resample for f32 {
    fn from_f32(value: f32) -> Self {
        value
    }

    fn weigh(values: impl Iterator<Item = f32>, weights: &[i16]) -> f32 {
        let sum: f32 = values.zip(weights).map(|(v, &w)| v * f32::from(w)).sum();
        sum / (1 << WEIGHT_BITS) as f32
    }
}

#[cfg(test)]
mod tests {
    use forebay_order::Random;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn filters() -> impl Strategy<Value = Filter> {
        any::<(bool, bool)>().prop_map(|(cubic, antialias)| match cubic {
            true => Filter::Bicubic { antialias },
            false => Filter::Bilinear { antialias },
        })
    }

    fn sizes() -> impl Strategy<Value = Size> {
        let side = || prop_oneof![1..8usize, 1..120usize];
        (side(), side()).prop_map(|(width, height)| Size { width, height })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_window_by_the_fastest_kernels_equals_that_part_of_the_portable_whole(
            from in sizes(), to in sizes(), filter in filters(), seed: u64,
        ) {
            let mut random = Random::new(seed);
            let pixels: Vec<u8> = (0..3 * from.area()).map(|_| random.next_u64() as u8).collect();
            let mut range = |len: usize| {
                let start = random.below(len as u64) as usize;
                start..start + 1 + random.below((len - start) as u64) as usize
            };
            let wanted = Rect { columns: range(to.width), rows: range(to.height) };
            let [a, b, c, d] = &mut Default::default();
            let source = View::new(&pixels, from);

            let whole = Resize::new(from, to, filter, &to.rect());
            let whole = whole.run(source.crop(&whole.region()), (a, b), |_, _, _, _| 0, |_, _, _, _| 0);
            let part = Resize::new(from, to, filter, &wanted);
            let part = u8::resize(&part, source.crop(&part.region()), c, d);
            for y in 0..wanted.rows.len() {
                prop_assert_eq!(part.row(y), whole.crop(&wanted).row(y));
            }
        }
    }
}
