//! The final write in AVX2, eight pixels at a time, with the same results as the portable loop.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::{Dtype, Element, Format};
use crate::pixels::{Flips, View};
use crate::values::Affine;

/// Batches of images this large outgrow the processor's caches. Writing past the caches then
/// spares reading each line from memory before it is overwritten.
const STREAM_FROM_BYTES: usize = 128 << 10;

/// How to pick one of the three output vectors from the 24 bytes of eight pixels. Each half of
/// the vector draws on the first 16 bytes or the last 16.
#[derive(Clone, Copy)]
struct Pick {
    offsets: [usize; 2],
    shuffle: [i8; 32],
    channels: [usize; 8],
}

const fn picks(channels_last: bool, flipped: bool) -> [Pick; 3] {
    let mut picks = [Pick { offsets: [0; 2], shuffle: [-1; 32], channels: [0; 8] }; 3];
    let mut at = 0;
    while at < 24 {
        let (pick, lane) = (&mut picks[at / 8], at % 8);
        let (pixel, channel) = if channels_last { (at / 3, at % 3) } else { (lane, at / 8) };
        let byte = 3 * if flipped { 7 - pixel } else { pixel } + channel;
        // No half mixes the first four pixels with the last four.
        let offset = if byte < 12 { 0 } else { 8 };
        pick.offsets[lane / 4] = offset;
        pick.shuffle[4 * lane] = (byte - offset) as i8;
        pick.channels[lane] = channel;
        at += 1;
    }
    picks
}

static PICKS: [[[Pick; 3]; 2]; 2] =
    [[picks(false, false), picks(false, true)], [picks(true, false), picks(true, true)]];

/// Writes whole groups of eight columns, and returns how many columns that is.
pub(super) fn store<E: Element>(
    image: View<u8>,
    flips: Flips,
    affine: &Affine,
    format: Format,
    out: &mut [E],
) -> usize {
    if !(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c")) {
        return 0;
    }
    assert!(image.size() == format.size && out.len() == 3 * format.size.area());
    let is_aligned = out.as_ptr().addr().is_multiple_of(32) && format.size.width.is_multiple_of(8);
    // SAFETY: the features are there, the sizes agree, and only aligned rows are streamed.
    unsafe {
        if is_aligned && format.bytes() >= STREAM_FROM_BYTES {
            store_groups::<E, true>(image, flips, affine, format, out.as_mut_ptr());
            // Streamed stores are not ordered with the ones that publish the batch.
            _mm_sfence();
        } else {
            store_groups::<E, false>(image, flips, affine, format, out.as_mut_ptr());
        }
    }
    format.size.width / 8 * 8
}

#[target_feature(enable = "avx2,f16c")]
unsafe fn store_groups<E: Element, const STREAM: bool>(
    image: View<u8>,
    flips: Flips,
    affine: &Affine,
    format: Format,
    out: *mut E,
) {
    let size = format.size;
    let picks = &PICKS[usize::from(format.channels_last)][usize::from(flips.columns)];
    let shuffles: [__m256i; 3] = picks.map(|pick| bytemuck::cast(pick.shuffle));
    let scales: [__m256; 3] = picks.map(|p| bytemuck::cast(p.channels.map(|c| affine.of(c).0)));
    let biases: [__m256; 3] = picks.map(|p| bytemuck::cast(p.channels.map(|c| affine.of(c).1)));
    let (first_group, group_step) =
        if flips.columns { (3 * size.width as isize - 24, -24) } else { (0, 24) };
    for y in 0..size.height {
        let row = image.row(flips.row(y, size)).as_ptr();
        // SAFETY: the group's 24 bytes lie within the row, and the caller vouches for `out`.
        let write = |group: usize, vector: usize, index: usize| unsafe {
            let bytes = row.offset(first_group + group_step * group as isize);
            let [low, high] = picks[vector].offsets;
            let bytes = _mm256_loadu2_m128i(bytes.add(high).cast(), bytes.add(low).cast());
            let values = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, shuffles[vector]));
            // Not fused, so that every processor rounds alike.
            let values = _mm256_add_ps(_mm256_mul_ps(values, scales[vector]), biases[vector]);
            write_eight::<E, STREAM>(values, out.add(index));
        };
        if format.channels_last {
            let start = format.index(0, y, 0);
            for group in 0..size.width / 8 {
                (0..3).for_each(|vector| write(group, vector, start + 24 * group + 8 * vector));
            }
        } else {
            for channel in 0..3 {
                let start = format.index(0, y, channel);
                (0..size.width / 8).for_each(|group| write(group, channel, start + 8 * group));
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,f16c")]
unsafe fn write_eight<E: Element, const STREAM: bool>(values: __m256, out: *mut E) {
    let to_words =
        |v| _mm_packus_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256::<1>(v));
    // SAFETY: the caller gives room for eight values, aligned to their size if streamed.
    unsafe {
        let words = match E::DTYPE {
            Dtype::Float32 if STREAM => return _mm256_stream_ps(out.cast(), values),
            Dtype::Float32 => return _mm256_storeu_ps(out.cast(), values),
            Dtype::Uint8 => {
                let words =
                    to_words(_mm256_cvttps_epi32(_mm256_min_ps(values, _mm256_set1_ps(255.0))));
                return _mm_storel_epi64(out.cast(), _mm_packus_epi16(words, words));
            }
            Dtype::Float16 => _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values),
            Dtype::Bfloat16 => {
                // The top half of the float, rounded to nearest with ties to even.
                let bits = _mm256_castps_si256(values);
                let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
                let half = _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff));
                to_words(_mm256_srli_epi32::<16>(_mm256_add_epi32(bits, half)))
            }
        };
        if STREAM {
            _mm_stream_si128(out.cast(), words)
        } else {
            _mm_storeu_si128(out.cast(), words)
        }
    }
}
