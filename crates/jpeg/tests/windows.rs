//! Any window equals that part of libjpeg-turbo's own full decode, which uses its own Huffman code.
#![allow(unsafe_code, clippy::unwrap_used)]

use std::ops::Range;

use forebay_jpeg::{Jpeg, Workspace};
use forebay_order::Random;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use turbojpeg_sys::*;

type Settings = [(TJPARAM, i32)];

fn compress(pixels: &[u8], width: u32, height: u32, settings: &Settings) -> Vec<u8> {
    let (mut file, mut len) = (std::ptr::null_mut(), 0);
    // SAFETY: `pixels` is RGB of this size, and the library's buffer is copied before it is freed.
    unsafe {
        let handle = tj3Init(TJINIT_TJINIT_COMPRESS as i32);
        for &(name, value) in settings {
            assert_eq!(tj3Set(handle, name as i32, value), 0);
        }
        let (width, height) = (width as i32, height as i32);
        assert_eq!(
            tj3Compress8(
                handle,
                pixels.as_ptr(),
                width,
                0,
                height,
                TJPF_TJPF_RGB,
                &mut file,
                &mut len
            ),
            0
        );
        let copy = std::slice::from_raw_parts(file, len as usize).to_vec();
        tj3Free(file.cast());
        tj3Destroy(handle);
        copy
    }
}

fn reference(file: &[u8], shrink: u32, pixels: u32) -> Vec<u8> {
    let mut out = vec![0; 3 * pixels as usize];
    // SAFETY: `out` has room for the whole image at this scale.
    unsafe {
        let handle = tj3Init(TJINIT_TJINIT_DECOMPRESS as i32);
        tj3SetScalingFactor(handle, tjscalingfactor { num: 1, denom: shrink as i32 });
        assert_eq!(
            tj3Decompress8(
                handle,
                file.as_ptr(),
                file.len() as _,
                out.as_mut_ptr(),
                0,
                TJPF_TJPF_RGB
            ),
            0
        );
        tj3Destroy(handle);
    }
    out
}

/// Flat stretches, gentle grain and harsh noise, for every length of code and of run.
fn picture(pixels: u32, random: &mut Random) -> Vec<u8> {
    let mut values = Vec::new();
    while values.len() < 3 * pixels as usize {
        let (base, spread) = (random.below(256), 1 << random.below(9));
        values.extend((0..random.below(4000)).map(|_| (base + random.below(spread)) as u8));
    }
    values
}

fn range(len: u32, random: &mut Random) -> Range<u32> {
    let start = random.below(len.into()) as u32;
    start..start + 1 + random.below((len - start).into()) as u32
}

fn coding() -> impl Strategy<Value = (TJPARAM, i32)> {
    prop_oneof![
        4 => (0..2).prop_map(|on| (TJPARAM_TJPARAM_OPTIMIZE, on)),
        2 => Just((TJPARAM_TJPARAM_PROGRESSIVE, 1)),
        1 => Just((TJPARAM_TJPARAM_ARITHMETIC, 1)),
        1 => Just((TJPARAM_TJPARAM_LOSSLESS, 1)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_window_equals_the_full_decode(
        width in 1..150u32,
        height in 1..150u32,
        // 4:4:4, 4:2:2, 4:2:0, grey, 4:4:0, 4:1:1 and 4:4:1.
        subsampling in 0..7,
        quality in prop_oneof![1..=100, 95..=100],
        coding in coding(),
        restart_interval in prop_oneof![Just(0), 1..40],
        shrink in prop_oneof![5 => Just(1u32), 1 => (1..4).prop_map(|n| 1u32 << n)],
        seed: u64,
    ) {
        let mut random = Random::new(seed);
        let is_lossless = coding.0 == TJPARAM_TJPARAM_LOSSLESS;
        let file = compress(&picture(width * height, &mut random), width, height, &[
            (TJPARAM_TJPARAM_SUBSAMP, subsampling),
            (TJPARAM_TJPARAM_QUALITY, quality),
            (TJPARAM_TJPARAM_RESTARTBLOCKS, if is_lossless { 0 } else { restart_interval }),
            coding,
        ]);
        prop_assert_eq!(Jpeg::open(&file, false).unwrap().can_shrink(), !is_lossless);
        let shrink = if is_lossless { 1 } else { shrink };
        let (width, height) = (width.div_ceil(shrink), height.div_ceil(shrink));
        let full = reference(&file, shrink, width * height);
        let (mut workspace, mut out) = (Workspace::default(), vec![0; full.len()]);
        for _ in 0..6 {
            let (columns, rows) = (range(width, &mut random), range(height, &mut random));
            let jpeg = Jpeg::open(&file, false).unwrap();
            let window = jpeg.decode(shrink, columns.clone(), rows.clone(), &mut workspace, |_| &mut out).unwrap();
            for y in rows {
                let ours = (y - window.rows.start) * window.columns.len() as u32 + columns.start - window.columns.start;
                let [ours, theirs] = [(&out, ours), (&full, y * width + columns.start)]
                    .map(|(pixels, first)| &pixels[3 * first as usize..][..3 * columns.len()]);
                prop_assert_eq!(ours, theirs, "row {} of columns {:?}", y, columns);
            }
        }
    }
}

#[test]
fn a_file_cut_anywhere_fails_even_for_its_first_pixel() {
    let pixels = picture(40 * 100, &mut Random::new(0));
    for coding in
        [TJPARAM_TJPARAM_OPTIMIZE, TJPARAM_TJPARAM_PROGRESSIVE, TJPARAM_TJPARAM_ARITHMETIC]
    {
        let settings = [(TJPARAM_TJPARAM_SUBSAMP, 2), (TJPARAM_TJPARAM_QUALITY, 75), (coding, 1)];
        let file = compress(&pixels, 40, 100, &settings);
        let (mut workspace, mut out) = (Workspace::default(), vec![0; pixels.len()]);
        for len in 0..=file.len() {
            let outcome = Jpeg::open(&file[..len], false)
                .and_then(|jpeg| jpeg.decode(1, 0..1, 0..1, &mut workspace, |_| &mut out));
            assert_eq!(outcome.is_ok(), len == file.len(), "{len} of {} bytes", file.len());
        }
    }
}
