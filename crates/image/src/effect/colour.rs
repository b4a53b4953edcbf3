//! Effects on each pixel by itself.

use super::Planes;
use crate::vector::{rounded, truncated, vectorised};

#[inline(always)]
fn grey([red, green, blue]: [u8; 3]) -> u8 {
    ((u32::from(red) * 19595 + u32::from(green) * 38470 + u32::from(blue) * 7471 + 0x8000) >> 16)
        as u8
}

#[inline(always)]
pub(super) fn blend(from: u8, to: u8, factor: f32) -> u8 {
    truncated(f32::from(from) + factor * (f32::from(to) - f32::from(from)) + 0.5)
}

#[inline(always)]
fn map_values(planes: &mut [&mut [u8]], map: impl Fn(u8) -> u8) {
    vectorised(
        #[inline(always)]
        move || {
            for plane in planes {
                for value in plane.iter_mut() {
                    *value = map(*value);
                }
            }
        },
    );
}

#[inline(always)]
fn map_pixels([red, green, blue]: &mut Planes, map: impl Fn([u8; 3]) -> [u8; 3]) {
    vectorised(
        #[inline(always)]
        move || {
            for ((red, green), blue) in red.iter_mut().zip(green.iter_mut()).zip(blue.iter_mut()) {
                [*red, *green, *blue] = map([*red, *green, *blue]);
            }
        },
    );
}

pub(super) fn blend_with(planes: &mut Planes, level: u8, factor: f32) {
    map_values(
        planes,
        #[inline(always)]
        move |value| blend(level, value, factor),
    );
}

pub(super) fn contrast(planes: &mut Planes, factor: f32) {
    let [red, green, blue] = &*planes;
    // Short enough for a sum in 32 bits, of which a vector holds more.
    let [reds, greens, blues] = [red, green, blue].map(|it| it.chunks(1 << 16));
    let sum_of = |((red, green), blue): ((&[u8], &[u8]), &[u8])| {
        vectorised(
            #[inline(always)]
            move || {
                let mut sum = 0u32;
                for ((red, green), blue) in red.iter().zip(green).zip(blue) {
                    sum += u32::from(grey([*red, *green, *blue]));
                }
                u64::from(sum)
            },
        )
    };
    let sum: u64 = reds.zip(greens).zip(blues).map(sum_of).sum();
    let mean = (sum as f64 / red.len() as f64 + 0.5) as u8;
    blend_with(planes, mean, factor);
}

pub(super) fn saturate(planes: &mut Planes, factor: f32) {
    map_pixels(
        planes,
        #[inline(always)]
        move |pixel| {
            let grey = grey(pixel);
            [
                blend(grey, pixel[0], factor),
                blend(grey, pixel[1], factor),
                blend(grey, pixel[2], factor),
            ]
        },
    );
}

/// In floats, as torchvision does it for tensors. PIL rounds the hue to a byte on the way.
pub(super) fn turn_hue(planes: &mut Planes, turn: f32) {
    map_pixels(
        planes,
        #[inline(always)]
        move |[r, g, b]| {
            let most = r.max(g).max(b);
            let chroma = most - r.min(g).min(b);
            let (sector, rise, fall) = match most {
                _ if most == r => (0.0, g, b),
                _ if most == g => (2.0, b, r),
                _ => (4.0, r, g),
            };
            let hue = sector
                + (f32::from(rise) - f32::from(fall)) / f32::from(chroma.max(1))
                + 6.0 * turn;
            let (most, chroma) = (f32::from(most), f32::from(chroma));
            [
                of_hue(hue, most, chroma),
                of_hue(hue - 2.0, most, chroma),
                of_hue(hue - 4.0, most, chroma),
            ]
        },
    );
}

/// A channel is full within a sixth of the circle from its own hue, and fades over the next sixth.
#[inline(always)]
fn of_hue(sixths: f32, most: f32, chroma: f32) -> u8 {
    let distance = (sixths - 6.0 * (sixths * (1.0 / 6.0) + 0.5).floor()).abs();
    rounded(most - chroma * (distance - 1.0).clamp(0.0, 1.0))
}

pub(super) fn solarize(planes: &mut Planes, threshold: f64) {
    if let Ok(threshold) = u8::try_from(threshold.ceil() as u32) {
        map_values(
            planes,
            #[inline(always)]
            move |it| if it < threshold { it } else { !it },
        );
    }
}

pub(super) fn brighten_dark(planes: &mut Planes, add: u8) {
    map_values(
        planes,
        #[inline(always)]
        move |it| if it < 128 { it.saturating_add(add) } else { it },
    );
}

pub(super) fn posterize(planes: &mut Planes, bits: u32) {
    let mask = !0xffu8.unbounded_shr(bits);
    map_values(
        planes,
        #[inline(always)]
        move |it| it & mask,
    );
}

pub(super) fn stretch(plane: &mut [u8]) {
    let (low, high) =
        (plane.iter().copied().fold(255, u8::min), plane.iter().copied().fold(0, u8::max));
    if low < high {
        // The half keeps the product clear of the whole numbers that it is rounded down to.
        let inverse = 1.0 / f32::from(high - low);
        let scaled = move |it: u8| truncated((f32::from(it - low) * 255.0 + 0.5) * inverse);
        map_values(&mut [plane], scaled);
    }
}

pub(super) fn equalize(plane: &mut [u8]) {
    // Neighbours are often equal, and would wait for each other in one table.
    let mut tables = [[0u32; 256]; 4];
    let (fours, rest) = plane.as_chunks::<4>();
    for four in fours {
        tables.iter_mut().zip(four).for_each(|(table, &it)| table[usize::from(it)] += 1);
    }
    rest.iter().for_each(|&it| tables[0][usize::from(it)] += 1);
    let counts: [u32; 256] = std::array::from_fn(|at| tables.iter().map(|it| it[at]).sum());
    let brightest = counts.iter().rfind(|&&it| it > 0).unwrap_or(&0);
    let step @ 1.. = (plane.len() as u32 - brightest) / 255 else { return };
    let mut below = step / 2;
    let levels = counts.map(|count| {
        below += count;
        ((below - count) / step).min(255) as u8
    });
    plane.iter_mut().for_each(|it| *it = levels[usize::from(*it)]);
}
