//! Stores that pass the caches, and so need not read what they overwrite.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

/// A line of the cache.
type Line = [__m128i; 4];

/// Meanwhile fetches as many bytes from behind `from`, so that memory is read and written at once.
/// `to` must not be touched again before a [`fence`].
pub(super) fn copy(from: &[u8], to: &mut [u8]) {
    // SAFETY: any bytes make a vector.
    let (head, lines, tail) = unsafe { to.align_to_mut::<Line>() };
    let (first, rest) = from.split_at(head.len());
    let (sources, last) = rest.as_chunks::<{ size_of::<Line>() }>();
    head.copy_from_slice(first);
    for (line, source) in lines.iter_mut().zip(sources) {
        // SAFETY: both are a line of valid bytes, and the target is aligned. A prefetch may name
        // any address. Every x86-64 has these instructions.
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(source.as_ptr().wrapping_add(from.len()).cast());
            for (vector, source) in line.iter_mut().zip(source.as_chunks::<16>().0) {
                _mm_stream_si128(vector, _mm_loadu_si128(source.as_ptr().cast()));
            }
        }
    }
    tail.copy_from_slice(last);
}

/// Orders the stores so far before whatever follows.
pub(super) fn fence() {
    // SAFETY: every x86-64 has SSE.
    unsafe { _mm_sfence() };
}
