//! What holds for any bytes. The fuzz target includes this file too.
#![allow(unsafe_code, clippy::unwrap_used)]

use std::ops::Range;

use forebay_jpeg::{Jpeg, Window, Workspace, transcode};
use forebay_order::Random;
use turbojpeg_sys::*;

/// Larger images take no other path, only longer.
const MOST_PIXELS: u32 = 1 << 17;

type Settings = [(TJPARAM, i32)];

pub fn compress(pixels: &[u8], width: u32, height: u32, settings: &Settings) -> Vec<u8> {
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

/// Flat stretches, gentle grain and harsh noise, for every length of code and of run.
pub fn picture(pixels: u32, random: &mut Random) -> Vec<u8> {
    let mut values = Vec::new();
    while values.len() < 3 * pixels as usize {
        let (base, spread) = (random.below(256), 1 << random.below(9));
        values.extend((0..random.below(4000)).map(|_| (base + random.below(spread)) as u8));
    }
    values
}

pub fn range(len: u32, random: &mut Random) -> Range<u32> {
    let start = random.below(len.into()) as u32;
    start..start + 1 + random.below((len - start).into()) as u32
}

/// libjpeg-turbo's own full decode, unless it has any complaint.
pub fn reference(file: &[u8], shrink: u32, pixels: u32) -> Option<Vec<u8>> {
    let mut out = vec![0; 3 * pixels as usize];
    // SAFETY: `out` has room for the whole image at this scale.
    let status = unsafe {
        let handle = tj3Init(TJINIT_TJINIT_DECOMPRESS as i32);
        tj3SetScalingFactor(handle, tjscalingfactor { num: 1, denom: shrink as i32 });
        let (len, to) = (file.len() as _, out.as_mut_ptr());
        let status = tj3Decompress8(handle, file.as_ptr(), len, to, 0, TJPF_TJPF_RGB);
        tj3Destroy(handle);
        status
    };
    (status == 0).then_some(out)
}

/// Small files of each coding and sampling.
pub fn seeds() -> Vec<Vec<u8>> {
    let pixels = picture(56 * 40, &mut Random::new(0));
    let codings = [
        (TJPARAM_TJPARAM_OPTIMIZE, 1),
        (TJPARAM_TJPARAM_RESTARTBLOCKS, 2),
        (TJPARAM_TJPARAM_PROGRESSIVE, 1),
        (TJPARAM_TJPARAM_ARITHMETIC, 1),
        (TJPARAM_TJPARAM_LOSSLESS, 1),
    ];
    let file = |sampling, coding| {
        let settings = [(TJPARAM_TJPARAM_SUBSAMP, sampling), (TJPARAM_TJPARAM_QUALITY, 40), coding];
        let mut file = compress(&pixels, 56, 40, &settings);
        file.splice(2..2, *b"\xff\xe1\0\x0cExif\0\0II*\0");
        file
    };
    (0..7).flat_map(|sampling| codings.map(|coding| file(sampling, coding))).collect()
}

/// A window is refused or right, in the file and in its seekable form.
pub fn jpeg(file: &[u8]) {
    let Ok(jpeg) = Jpeg::open(file, true) else { return };
    assert!(jpeg.exif().is_none_or(|exif| file.windows(exif.len()).any(|it| it == exif)));
    if jpeg.size().0 * jpeg.size().1 > MOST_PIXELS {
        return;
    }
    let seed = file.iter().fold(0_u64, |seed, &byte| seed.rotate_left(5) ^ u64::from(byte));
    let mut random = Random::new(seed);
    if check_window(file, &mut random)
        && let Ok(seekable) = transcode(file)
    {
        check_window(&seekable, &mut random);
    }
}

/// Tells whether there was a window to check.
fn check_window(file: &[u8], random: &mut Random) -> bool {
    let jpeg = Jpeg::open(file, false).unwrap();
    let shrink = if jpeg.can_shrink() && random.chance(0.3) { 2 << random.below(3) } else { 1 };
    let (width, height) = (jpeg.size().0.div_ceil(shrink), jpeg.size().1.div_ceil(shrink));
    let (columns, rows, mut out) = (range(width, random), range(height, random), Vec::new());
    let workspace = &mut Workspace::default();
    // Of just that size, so that a sanitizer sees a write past its end.
    let outcome = jpeg.decode(shrink, columns.clone(), rows.clone(), workspace, |len| {
        out = vec![0; len];
        &mut out
    });
    let Ok(window) = outcome else { return false };
    if let Some(full) = reference(file, shrink, width * height) {
        assert_part_of(&full, width, &window, &out, columns, rows);
    }
    true
}

pub fn assert_part_of(
    full: &[u8],
    width: u32,
    window: &Window,
    pixels: &[u8],
    columns: Range<u32>,
    rows: Range<u32>,
) {
    for y in rows {
        let ours = (y - window.rows.start) * window.columns.len() as u32 + columns.start
            - window.columns.start;
        let [ours, theirs] = [(pixels, ours), (full, y * width + columns.start)]
            .map(|(pixels, first)| &pixels[3 * first as usize..][..3 * columns.len()]);
        assert_eq!(ours, theirs, "row {y} of columns {columns:?}");
    }
}
