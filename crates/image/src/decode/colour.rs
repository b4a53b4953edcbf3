//! Conversions to RGB, by PIL's formulas. Colour profiles are ignored, as there.

/// Converts in place, from the end if pixels grow.
pub(super) fn to_rgb<const N: usize>(
    buffer: &mut [u8],
    pixels: usize,
    convert: impl Fn([u8; N]) -> [u8; 3],
) {
    let step = |pixel: usize| {
        let rgb = convert(buffer.as_chunks().0[pixel]);
        buffer.as_chunks_mut().0[pixel] = rgb;
    };
    if N < 3 { (0..pixels).rev().for_each(step) } else { (0..pixels).for_each(step) }
}

pub(super) fn from_cmyk([cyan, magenta, yellow, black]: [u8; 4]) -> [u8; 3] {
    let light = 255 - u32::from(black);
    [cyan, magenta, yellow].map(|ink| (light - (u32::from(ink) * light + 127) / 255) as u8)
}

pub(super) fn from_ycbcr([luma, blue, red]: [u8; 3]) -> [u8; 3] {
    let (blue, red) = (f32::from(blue) - 128.0, f32::from(red) - 128.0);
    let offsets = [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue];
    offsets.map(|offset| (f32::from(luma) + offset + 0.5) as u8)
}
