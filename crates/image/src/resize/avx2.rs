//! The two resize passes on bytes in AVX2, with the same results as the portable loops.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::VECTOR;
use super::taps::{Taps, WEIGHT_BITS};
use crate::View;

/// Resizes rows two at a time, and returns how many it has done.
pub(super) fn across(taps: &Taps, input: View<u8>, out: &mut [u8], stride: usize) -> usize {
    // A load takes 16 bytes for four taps, and may run past the row where its weights are zero.
    let last_start = taps.runs.iter().map(|run| run.0 as usize).max().unwrap_or(0);
    let reach = 3 * last_start + 12 * taps.stride.div_ceil(4) + 4;
    let readable = input.data.len().checked_sub(reach).map_or(0, |room| room / input.stride + 1);
    let rows = readable.min(input.size().height);
    if !is_x86_feature_detected!("avx2") {
        return 0;
    }
    assert!(stride >= 3 * taps.runs.len() + VECTOR && out.len() >= rows * stride);
    let kernel = match taps.stride {
        2 => across_two_rows::<1>,
        4 => across_two_rows::<2>,
        6 => across_two_rows::<3>,
        8 => across_two_rows::<4>,
        _ => across_two_rows::<0>,
    };
    for y in (0..rows).step_by(2) {
        let pair = [y, (y + 1).min(rows - 1)];
        for ahead in [y + 4, y + 5] {
            prefetch(input.data.get(ahead * input.stride..).unwrap_or_default(), reach);
        }
        let sources = pair.map(|y| input.data[y * input.stride..].as_ptr());
        let start = out.as_mut_ptr();
        // SAFETY: AVX2 is there; both rows have `reach` bytes to read and `stride` to write.
        unsafe { kernel(taps, sources, pair.map(|y| start.add(y * stride))) };
    }
    rows
}

/// Cached images come from main memory, in rows too short for the processor to run ahead on.
fn prefetch(bytes: &[u8], len: usize) {
    for line in bytes[..len.min(bytes.len())].chunks(64) {
        // SAFETY: every x86-64 processor has SSE, and a prefetch has no visible effect.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) };
    }
}

/// `PAIRS` is half the stride of the weights, or 0 to read that at run time.
#[target_feature(enable = "avx2")]
unsafe fn across_two_rows<const PAIRS: usize>(
    taps: &Taps,
    rows: [*const u8; 2],
    out: [*mut u8; 2],
) {
    let pairs = if PAIRS == 0 { taps.stride / 2 } else { PAIRS };
    let both_halves = |bytes: [i8; 16]| _mm256_broadcastsi128_si256(bytemuck::cast(bytes));
    // Each spreads two neighbouring pixels to 16-bit lanes: r r g g b b.
    let first_two = both_halves([0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1]);
    let next_two = both_halves([6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1]);
    let close_gaps = both_halves([0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1]);

    // SAFETY: `x` is below the number of runs, each of which has `pairs` pairs of weights, and
    // the caller vouches for the reads.
    let pixel = |x: usize| unsafe {
        let start = 3 * taps.runs.get_unchecked(x).0 as usize;
        let weights = taps.weights.as_ptr().cast::<i32>().add(x * pairs);
        let weigh = |bytes, spread, pair: usize| {
            let weights = _mm256_set1_epi32(weights.add(pair).read_unaligned());
            _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, spread), weights)
        };
        let mut sum = _mm256_set1_epi32(1 << (WEIGHT_BITS - 1));
        for quad in 0..pairs.div_ceil(2) {
            let at = start + 12 * quad;
            let bytes = _mm256_loadu2_m128i(rows[1].add(at).cast(), rows[0].add(at).cast());
            sum = _mm256_add_epi32(sum, weigh(bytes, first_two, 2 * quad));
            if 2 * quad + 1 < pairs {
                sum = _mm256_add_epi32(sum, weigh(bytes, next_two, 2 * quad + 1));
            }
        }
        _mm256_srai_epi32::<WEIGHT_BITS>(sum)
    };
    let store = |x: usize, [a, b, c, d]: [__m256i; 4]| {
        let packed = _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        let packed = _mm256_shuffle_epi8(packed, close_gaps);
        // SAFETY: the rows have a spare vector after their last pixel.
        unsafe { _mm256_storeu2_m128i(out[1].add(3 * x).cast(), out[0].add(3 * x).cast(), packed) };
    };
    let width = taps.runs.len();
    for x in (0..width / 4).map(|group| 4 * group) {
        store(x, [pixel(x), pixel(x + 1), pixel(x + 2), pixel(x + 3)]);
    }
    for x in width / 4 * 4..width {
        store(x, [pixel(x); 4]);
    }
}

/// Resizes columns, and returns how many rows it has written.
pub(super) fn down(taps: &Taps, input: &[u8], out: &mut [u8], stride: usize) -> usize {
    if !is_x86_feature_detected!("avx2") {
        return 0;
    }
    for (row, (first, weights)) in out.chunks_exact_mut(stride).zip(taps.iter()) {
        let kernel = match weights.len() {
            2 => down_one_row::<2>,
            3 => down_one_row::<3>,
            4 => down_one_row::<4>,
            _ => down_one_row::<0>,
        };
        let input = &input[first * stride..][..weights.len() * stride];
        // SAFETY: AVX2 is there, and `input` has a row as long as `row` for each weight.
        unsafe { kernel(input, weights, row) };
    }
    taps.runs.len()
}

/// `TAPS` is the number of weights, or 0 to read that at run time.
#[target_feature(enable = "avx2")]
unsafe fn down_one_row<const TAPS: usize>(input: &[u8], weights: &[i16], out: &mut [u8]) {
    let weights = if TAPS == 0 { weights } else { &weights[..TAPS] };
    let (stride, zero) = (out.len(), _mm256_setzero_si256());
    let (vectors, _) = out[..stride - VECTOR].as_chunks_mut::<VECTOR>();
    for (column, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: `tap` is below the number of weights, and the vector lies within its row.
        let load = |tap: usize| unsafe {
            _mm256_loadu_si256(input.as_ptr().add(tap * stride + column * VECTOR).cast())
        };
        let mut sums = [_mm256_set1_epi32(1 << (WEIGHT_BITS - 1)); 4];
        let mut add = |upper, lower, pair: [i16; 2]| {
            let pair = _mm256_set1_epi32(bytemuck::cast(pair));
            let halves = [_mm256_unpacklo_epi8(upper, lower), _mm256_unpackhi_epi8(upper, lower)];
            for (sums, half) in sums.chunks_exact_mut(2).zip(halves) {
                let quarters = [_mm256_unpacklo_epi8(half, zero), _mm256_unpackhi_epi8(half, zero)];
                for (sum, quarter) in sums.iter_mut().zip(quarters) {
                    *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(quarter, pair));
                }
            }
        };
        let (pairs, odd) = weights.as_chunks();
        for (number, &pair) in pairs.iter().enumerate() {
            add(load(2 * number), load(2 * number + 1), pair);
        }
        if let &[last] = odd {
            add(load(weights.len() - 1), zero, [last, 0]);
        }
        let [a, b, c, d] = sums.map(|sum| _mm256_srai_epi32::<WEIGHT_BITS>(sum));
        let packed = _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        *vector = bytemuck::cast(packed);
    }
}
