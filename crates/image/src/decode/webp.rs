//! Still WebP images through libwebp, which can crop and is faster than the `image` crate.
#![allow(unsafe_code)]

use libwebp_sys::{
    VP8StatusCode, WEBP_CSP_MODE, WebPDecode, WebPDecoderConfig, WebPGetFeatures, WebPRGBABuffer,
};

use super::DecodeError;
use crate::pixels::{Rect, Size, reserve};

/// Chroma is interpolated between neighbours, so the window's own edges must stay out of sight.
const CONTEXT: usize = 2;

/// Leaves a window that covers `region` at the start of `out`, unless the file is an animation.
pub(super) fn decode_still(
    file: &[u8],
    size: Size,
    region: &Rect,
    out: &mut Vec<u8>,
) -> Result<Option<Rect>, DecodeError> {
    let damaged = |cause: &str| DecodeError::Damaged { format: "WebP", cause: cause.into() };
    // libwebp stops reading below the window, so it would not always notice.
    let stated_bytes =
        file.get(4..).and_then(<[u8]>::first_chunk).map(|&it| u32::from_le_bytes(it));
    if stated_bytes.is_none_or(|bytes| bytes as usize + 8 > file.len()) {
        return Err(damaged("the file is cut short"));
    }
    let mut config = WebPDecoderConfig::new().map_err(|()| damaged("libwebp does not start"))?;
    // SAFETY: the pointer and the length come from one slice.
    unsafe { WebPGetFeatures(file.as_ptr(), file.len(), &mut config.input) };
    if config.input.has_animation != 0 {
        return Ok(None);
    }
    // libwebp would round an odd corner down without telling.
    let widen = |range: &std::ops::Range<usize>, len: usize| {
        range.start.saturating_sub(CONTEXT) & !1..len.min(range.end + CONTEXT)
    };
    let window = Rect {
        columns: widen(&region.columns, size.width),
        rows: widen(&region.rows, size.height),
    };
    let out = reserve(out, 3 * window.size().area());
    config.options.use_cropping = 1;
    config.options.crop_left = window.columns.start as i32;
    config.options.crop_top = window.rows.start as i32;
    config.options.crop_width = window.columns.len() as i32;
    config.options.crop_height = window.rows.len() as i32;
    config.output.colorspace = WEBP_CSP_MODE::MODE_RGB;
    config.output.is_external_memory = 1;
    let stride = 3 * config.options.crop_width;
    config.output.u.RGBA = WebPRGBABuffer { rgba: out.as_mut_ptr(), stride, size: out.len() };
    // SAFETY: both buffers outlive the call, and libwebp checks the window against their sizes.
    match unsafe { WebPDecode(file.as_ptr(), file.len(), &mut config) } {
        VP8StatusCode::VP8_STATUS_OK => Ok(Some(window)),
        _ => Err(damaged("its compressed data is damaged")),
    }
}
