//! Effects on a pixel and its neighbours.

use super::Planes;
use super::colour::blend;
use crate::PaddingMode;
use crate::gather::padded_source;
use crate::pixels::{Size, reserve};
use crate::vector::{rounded, vectorised};

/// All weights below this together change no value by a tenth of a level.
const NEGLIGIBLE: f64 = 1e-4;

/// Blends with PIL's smoothing, in which a pixel counts five times and the border stays.
pub(super) fn sharpen(plane: &mut [u8], size: Size, factor: f32, spare: &mut Vec<u8>) {
    let Size { width: width @ 3.., height: 3.. } = size else { return };
    let before = &mut reserve(spare, plane.len())[..plane.len()];
    before.copy_from_slice(plane);
    vectorised(
        #[inline(always)]
        move || {
            for y in 1..size.height - 1 {
                let row = |y: usize| &before[y * width..][..width];
                let (above, own, below) = (row(y - 1), row(y), row(y + 1));
                let out = &mut plane[y * width..][..width];
                for x in 1..width - 1 {
                    let three = |row: &[u8]| {
                        u16::from(row[x - 1]) + u16::from(row[x]) + u16::from(row[x + 1])
                    };
                    let sum = three(above) + three(own) + three(below) + 4 * u16::from(own[x]);
                    out[x] = blend(((sum + 6) / 13) as u8, own[x], factor);
                }
            }
        },
    );
}

/// From the centre outwards.
fn gaussian(len: usize, sigma: f64) -> Vec<f32> {
    let bell: Vec<_> =
        (0..=len / 2).map(|x| libm::exp(-((x * x) as f64) / (2.0 * sigma * sigma))).collect();
    let total = 2.0 * bell.iter().sum::<f64>() - bell[0];
    bell.iter().take_while(|&&it| it >= NEGLIGIBLE).map(|it| (it / total) as f32).collect()
}

/// `out` becomes the weighted sum of the rows at each distance from the centre.
#[inline(always)]
fn convolve<'a>(out: &mut [f32], weights: &[f32], row: impl Fn(isize) -> &'a [f32]) {
    for (out, value) in out.iter_mut().zip(row(0)) {
        *out = weights[0] * value;
    }
    for (distance, &weight) in (1..).zip(&weights[1..]) {
        for ((out, a), b) in out.iter_mut().zip(row(-distance)).zip(row(distance)) {
            *out += weight * (a + b);
        }
    }
}

pub(super) fn blur(
    planes: &mut Planes,
    size: Size,
    kernel: Size,
    sigma: f64,
    floats: &mut Vec<f32>,
) {
    let (across, down) = (gaussian(kernel.width, sigma), gaussian(kernel.height, sigma));
    let (width, reach) = (size.width, across.len() - 1);
    let mirrored =
        |at: isize, len: usize| padded_source(at, len as isize, PaddingMode::Reflect).unwrap_or(0);
    let (rows, line) = reserve(floats, size.area() + width + 2 * reach).split_at_mut(size.area());
    vectorised(
        #[inline(always)]
        move || {
            for plane in planes {
                for (source, out) in plane.chunks_exact(width).zip(rows.chunks_exact_mut(width)) {
                    for (to, from) in line[reach..].iter_mut().zip(source) {
                        *to = f32::from(*from);
                    }
                    for at in (0..reach).chain(reach + width..2 * reach + width) {
                        line[at] = source[mirrored(at as isize - reach as isize, width)].into();
                    }
                    convolve(out, &across, |distance| &line[reach.wrapping_add_signed(distance)..]);
                }
                for (y, out) in (0..).zip(plane.chunks_exact_mut(width)) {
                    let row = |distance| &rows[mirrored(y + distance, size.height) * width..];
                    convolve(&mut line[..width], &down, row);
                    for (out, value) in out.iter_mut().zip(&*line) {
                        *out = rounded(*value);
                    }
                }
            }
        },
    );
}
