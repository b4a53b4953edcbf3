//! Shears, shifts and rotations, sampled as PIL's `Image.transform` does it.

use super::Planes;
use crate::Filter;
use crate::pixels::{Size, reserve};
use crate::vector::{truncated, vectorised};

/// The source has a border this wide that repeats its edge, so that no tap needs a test.
const BORDER: usize = 2;
/// Places are fixed-point numbers with this many fraction bits.
const FRACTION: u32 = 32;

/// How pixels move. An axis is 0 for columns and 1 for rows.
#[derive(Clone, Copy, Debug)]
pub enum Warp {
    /// Along an axis, by the amount for each pixel of the other.
    Shear(usize),
    /// Along an axis, by the amount in whole pixels.
    Shift(usize),
    /// By the amount as a share of the side, in whole pixels or not.
    ShiftShare(usize, bool),
    /// Around the centre, by the amount in degrees, anticlockwise.
    Rotate,
}

/// For each axis of the source, the factors of the output's x and y, and a constant.
type Matrix = [[f64; 3]; 2];

impl Warp {
    pub(super) fn matrix(self, amount: f64, size: Size) -> Matrix {
        let (mut matrix, sides) =
            ([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]], [size.width as f64, size.height as f64]);
        match self {
            Self::Shear(axis) => matrix[axis][1 - axis] = amount,
            Self::Shift(axis) => matrix[axis][2] = -amount.trunc(),
            Self::ShiftShare(axis, true) => matrix[axis][2] = -(amount * sides[axis]).trunc(),
            Self::ShiftShare(axis, false) => matrix[axis][2] = -amount * sides[axis],
            Self::Rotate => {
                let ((sin, cos), [x, y]) =
                    (libm::sincos(amount.to_radians()), sides.map(|it| it / 2.0));
                matrix = [[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]];
            }
        }
        matrix
    }
}

pub(super) fn apply(
    planes: &mut Planes,
    size: Size,
    matrix: Matrix,
    filter: Filter,
    fill: [u8; 3],
    spare: &mut Vec<u8>,
) {
    let stride = size.width + 2 * BORDER;
    let pixels = reserve(spare, 4 * stride * (size.height + 2 * BORDER)).as_chunks_mut::<4>().0;
    vectorised(
        #[inline(always)]
        move || {
            for (y, row) in
                pixels.chunks_exact_mut(stride).take(size.height + 2 * BORDER).enumerate()
            {
                let start = y.saturating_sub(BORDER).min(size.height - 1) * size.width;
                let [red, green, blue] = [0, 1, 2].map(|it| &planes[it][start..][..size.width]);
                for (pixel, ((r, g), b)) in
                    row[BORDER..].iter_mut().zip(red.iter().zip(green).zip(blue))
                {
                    *pixel =
                        (u32::from(*r) | u32::from(*g) << 8 | u32::from(*b) << 16).to_le_bytes();
                }
                let (first, last) = (row[BORDER], row[stride - BORDER - 1]);
                row[..BORDER].fill(first);
                row[stride - BORDER..].fill(last);
            }
            let source = Source { pixels, stride };
            let is_whole_shift = matrix.as_flattened().iter().all(|it| it.fract() == 0.0)
                && matrix[0][1] == 0.0
                && matrix[1][0] == 0.0;
            match if is_whole_shift { Filter::Nearest } else { filter } {
                Filter::Nearest => sample(
                    planes,
                    size,
                    matrix,
                    fill,
                    #[inline(always)]
                    |at| source.nearest(at),
                ),
                Filter::Bilinear { .. } => sample(
                    planes,
                    size,
                    matrix,
                    fill,
                    #[inline(always)]
                    |at| {
                        source.weighted::<2, 8>(
                            at,
                            #[inline(always)]
                            |d| [1.0 - d, d],
                        )
                    },
                ),
                Filter::Bicubic { .. } => sample(
                    planes,
                    size,
                    matrix,
                    fill,
                    #[inline(always)]
                    |at| source.weighted::<4, 16>(at, cubic),
                ),
            }
        },
    );
}

/// PIL warps with a sharper cubic than it resizes with.
#[inline(always)]
fn cubic(d: f32) -> [f32; 4] {
    let (outer, rest) = (d * (d - 1.0), 1.0 - d);
    let (first, last) = (outer * rest, outer * d);
    [first, rest - first, d - last, last]
}

#[inline(always)]
fn sample(
    [red, green, blue]: &mut Planes,
    size: Size,
    matrix: Matrix,
    fill: [u8; 3],
    pixel: impl Fn([u64; 2]) -> [u8; 3],
) {
    let fixed = |value: f64| (value * (1u64 << FRACTION) as f64).round() as i64 as u64;
    let (steps, ends) = (
        matrix.map(|it| fixed(it[0])),
        [size.width, size.height].map(|it| (it as u64) << FRACTION),
    );
    for y in 0..size.height {
        let mut at = matrix
            .map(|[across, down, shift]| fixed(across * 0.5 + down * (y as f64 + 0.5) + shift));
        let row = y * size.width..(y + 1) * size.width;
        for ((red, green), blue) in
            red[row.clone()].iter_mut().zip(&mut green[row.clone()]).zip(&mut blue[row])
        {
            // A place before the image has wrapped around to one far beyond it.
            [*red, *green, *blue] =
                if at[0] < ends[0] && at[1] < ends[1] { pixel(at) } else { fill };
            at = [at[0].wrapping_add(steps[0]), at[1].wrapping_add(steps[1])];
        }
    }
}

struct Source<'a> {
    pixels: &'a [[u8; 4]],
    stride: usize,
}

impl Source<'_> {
    #[inline(always)]
    fn nearest(&self, [x, y]: [u64; 2]) -> [u8; 3] {
        let [x, y] = [(x >> FRACTION) as usize + BORDER, (y >> FRACTION) as usize + BORDER];
        let [red, green, blue, _] = self.pixels[y * self.stride + x];
        [red, green, blue]
    }

    /// The taps of a row are `BYTES` neighbouring bytes, and so one or two vectors.
    #[inline(always)]
    fn weighted<const TAPS: usize, const BYTES: usize>(
        &self,
        at: [u64; 2],
        weights: impl Fn(f32) -> [f32; TAPS],
    ) -> [u8; 3] {
        // From the centre of a pixel to the first tap, within the border.
        let shift = ((2 * BORDER + 1 - TAPS) as u64) << (FRACTION - 1);
        let (x, y) = (at[0] + shift, at[1] + shift);
        let fraction = |it: u64| (it as u32 >> 8) as i32 as f32 * (1.0 / (1 << 24) as f32);
        let (across, down) = (weights(fraction(x)), weights(fraction(y)));
        let first = (y >> FRACTION) as usize * self.stride + (x >> FRACTION) as usize;
        let mut columns = [0.0; BYTES];
        for (row, weight) in down.into_iter().enumerate() {
            let taps = self.pixels[first + row * self.stride..][..TAPS].as_flattened();
            for lane in 0..BYTES {
                columns[lane] += weight * f32::from(taps[lane]);
            }
        }
        // Or the rounding of the weights would take a level off an even area.
        let mut sums = [1e-3; 4];
        for (column, weight) in columns.as_chunks::<4>().0.iter().zip(across) {
            for lane in 0..4 {
                sums[lane] += weight * column[lane];
            }
        }
        let [red, green, blue, _] = sums.map(truncated);
        [red, green, blue]
    }
}
