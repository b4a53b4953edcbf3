//! The filter weights along one axis, as PIL computes them.

use std::ops::Range;

use crate::Filter;

/// Weights are fixed-point numbers with this many fraction bits. Bicubic ones can exceed 1.
pub(super) const WEIGHT_BITS: i32 = 14;

/// For each wanted output position, the run of inputs that it averages. A position's weights do
/// not depend on which others are wanted, so a window of a resize equals that part of the whole.
pub(super) struct Taps {
    /// The inputs that any output reads.
    pub span: Range<usize>,
    /// Where each run starts, counted from the start of `span`, and its length.
    pub runs: Vec<(u32, u32)>,
    /// `stride` weights for each output; those after its run are zero.
    pub weights: Vec<i16>,
    /// Even, as the vector kernels take weights in pairs.
    pub stride: usize,
}

impl Taps {
    pub fn new(from: usize, to: usize, filter: Filter, wanted: Range<usize>) -> Self {
        match filter {
            Filter::Bicubic { antialias } => {
                // Without antialiasing the reference is torch, whose cubic is sharper than PIL's.
                let sharpness = if antialias { -0.5 } else { -0.75 };
                Self::sample(from, to, wanted, 2.0, antialias, |x| cubic(x, sharpness))
            }
            _ => {
                let antialias = filter == Filter::Bilinear { antialias: true };
                Self::sample(from, to, wanted, 1.0, antialias, |x| 1.0 - x)
            }
        }
    }

    fn sample(
        from: usize,
        to: usize,
        wanted: Range<usize>,
        radius: f64,
        antialias: bool,
        curve: impl Fn(f64) -> f64,
    ) -> Self {
        let scale = from as f64 / to as f64;
        let stretch = if antialias { scale.max(1.0) } else { 1.0 };
        let (support, squeeze) = (radius * stretch, 1.0 / stretch);
        let stride = ((2.0 * support).ceil() as usize).min(from).next_multiple_of(2);
        let mut weights = vec![0; stride * wanted.len()];
        let mut runs = Vec::with_capacity(wanted.len());
        let mut sums = vec![0.0; stride];
        for (position, weights) in wanted.zip(weights.chunks_exact_mut(stride)) {
            let centre = (position as i64 as f64 + 0.5) * scale;
            let first = (centre - support + 0.5) as u32;
            let end = ((centre + support + 0.5) as u32).min(from as u32);
            let sums = &mut sums[..((end - first) as usize).min(stride)];
            let weight = |input: f64| curve((input + 0.5 - centre).abs() * squeeze);
            // PIL drops the taps beyond the edge; torch moves them to the outermost pixel.
            let beyond = |inputs: [f64; 2]| {
                let inputs = inputs.into_iter().filter(|x| (x + 0.5 - centre).abs() < support);
                if antialias { 0.0 } else { inputs.map(weight).sum() }
            };
            let (mut total, mut input) = (beyond([-2.0, -1.0]), f64::from(first));
            for sum in sums.iter_mut() {
                total += weight(input);
                input += 1.0;
                *sum = total;
            }
            total += beyond([from as f64, from as f64 + 1.0]);
            sums[sums.len() - 1] = total;
            // Rounding the running sum makes the weights add up to exactly one.
            let (unit, mut given) = (f64::from(1 << WEIGHT_BITS) / total, 0);
            for (weight, sum) in weights.iter_mut().zip(sums.iter()) {
                let rounded = round(sum * unit);
                *weight = (rounded - given) as i16;
                given = rounded;
            }
            runs.push((first, sums.len() as u32));
        }
        let start = runs[0].0;
        let end = runs.iter().map(|(first, len)| first + len).max().unwrap_or(start);
        runs.iter_mut().for_each(|run| run.0 -= start);
        Self { span: start as usize..end as usize, runs, weights, stride }
    }

    /// Each output's first input and its weights.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &[i16])> {
        let rows = self.runs.iter().zip(self.weights.chunks_exact(self.stride));
        rows.map(|(&(first, len), weights)| (first as usize, &weights[..len as usize]))
    }
}

fn cubic(x: f64, sharpness: f64) -> f64 {
    if x < 1.0 {
        ((sharpness + 2.0) * x - (sharpness + 3.0)) * x * x + 1.0
    } else {
        (((x - 5.0) * x + 8.0) * x - 4.0) * sharpness
    }
}

/// Adding 1.5 x 2^52 leaves the nearest integer in the low bits; `f64::round` is a library call.
fn round(value: f64) -> i32 {
    (value + 6_755_399_441_055_744.0).to_bits() as i32
}
