//! Any window equals that part of libjpeg-turbo's own full decode, which uses its own Huffman code.
#![allow(clippy::unwrap_used)]

mod exercise;

use std::sync::LazyLock;

use exercise::{assert_part_of, compress, picture, range, reference};
use forebay_jpeg::{Jpeg, Workspace};
use forebay_order::Random;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use turbojpeg_sys::*;

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(exercise::seeds);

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
        let full = reference(&file, shrink, width * height).unwrap();
        let (mut workspace, mut out) = (Workspace::default(), vec![0; full.len()]);
        for _ in 0..6 {
            let (columns, rows) = (range(width, &mut random), range(height, &mut random));
            let jpeg = Jpeg::open(&file, false).unwrap();
            let window = jpeg.decode(shrink, columns.clone(), rows.clone(), &mut workspace, |_| &mut out).unwrap();
            assert_part_of(&full, width, &window, &out, columns, rows);
        }
    }

    #[test]
    fn a_window_of_a_damaged_file_is_refused_or_right(
        seed in 0..SEEDS.len(),
        // Half of the changes fall on the segments in front of the scan.
        changes in vec((prop_oneof![0..300_usize, any::<usize>()], any::<u8>()), 1..4),
    ) {
        let (mut file, len) = (SEEDS[seed].clone(), SEEDS[seed].len());
        changes.into_iter().for_each(|(at, byte)| file[at % len] = byte);
        exercise::jpeg(&file);
    }
}

#[test]
fn a_bad_or_missing_huffman_table_is_refused() {
    let settings = [(TJPARAM_TJPARAM_SUBSAMP, 2), (TJPARAM_TJPARAM_QUALITY, 75)];
    let file = compress(&picture(16 * 16, &mut Random::new(0)), 16, 16, &settings);
    let segment = |marker| file.windows(2).position(|it| it == [0xff, marker]).unwrap();
    let (counts, selectors) = (segment(0xc4) + 5, segment(0xda) + 6);
    for (at, bytes, cause) in [
        // As many codes as before, but more of one bit than there is room for.
        (counts, &[2, 1, 3][..], "Bogus Huffman table"),
        (counts + 16, &[16], "Bogus Huffman table"),
        (selectors, &[0x30], "table 0x03 was not defined"),
        (selectors, &[0x0f], "table 0x0f was not defined"),
    ] {
        let (mut file, mut out) = (file.clone(), [0; 3 * 16 * 16]);
        file[at..][..bytes.len()].copy_from_slice(bytes);
        let jpeg = Jpeg::open(&file, false).unwrap();
        let outcome = jpeg.decode(1, 0..16, 0..16, &mut Workspace::default(), |_| &mut out);
        let error = outcome.err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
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
