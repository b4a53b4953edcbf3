//! Lets the compiler use wide vectors for plain loops, on processors that have them.
#![allow(unsafe_code)]

/// Runs `work`, which must be `#[inline(always)]` like all that it calls. Results are the same on
/// every processor, as no operation is fused.
#[inline(always)]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has the feature.
        return unsafe { wide(work) };
    }
    work()
}

/// The nearest byte. Unlike a cast, which must allow for any value, it becomes vector code.
#[inline(always)]
pub(crate) fn rounded(value: f32) -> u8 {
    let value = if value > 0.0 { value } else { 0.0 };
    (if value < 255.0 { value } else { 255.0 } + 8_388_608.0).to_bits() as u8
}

/// The byte below, as PIL converts.
#[inline(always)]
pub(crate) fn truncated(value: f32) -> u8 {
    rounded(value.floor())
}
