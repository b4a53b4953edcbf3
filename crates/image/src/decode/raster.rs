//! PNG, WebP, GIF, BMP and PNM, through the `image` crate.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use super::colour::to_rgb;
use super::{DecodeError, webp};
use crate::MAX_PIXELS;
use crate::pixels::{Rect, Size, reserve};

pub(super) struct Raster<'file> {
    file: &'file [u8],
    format: &'static str,
    decoder: Box<dyn ImageDecoder + 'file>,
}

impl<'file> Raster<'file> {
    pub fn open(file: &'file [u8]) -> Result<Self, DecodeError> {
        let (kind, format) = match image::guess_format(file) {
            Ok(kind @ ImageFormat::Png) => (kind, "PNG"),
            Ok(kind @ ImageFormat::WebP) => (kind, "WebP"),
            Ok(kind @ ImageFormat::Gif) => (kind, "GIF"),
            Ok(kind @ ImageFormat::Bmp) => (kind, "BMP"),
            Ok(kind @ ImageFormat::Pnm) => (kind, "PNM"),
            _ => {
                let start = &file[..file.len().min(24)];
                return Err(DecodeError::Unknown(start.escape_ascii().to_string()));
            }
        };
        let mut reader = ImageReader::with_format(Cursor::new(file), kind);
        let mut limits = Limits::no_limits();
        limits.max_alloc = Some(8 * MAX_PIXELS as u64);
        reader.limits(limits);
        let decoder = Box::new(reader.into_decoder().map_err(|error| damaged(format, error))?);
        Ok(Self { file, format, decoder })
    }

    pub fn format(&self) -> &'static str {
        self.format
    }

    pub fn size(&self) -> (u32, u32) {
        self.decoder.dimensions()
    }

    pub fn orientation(&mut self) -> Option<Orientation> {
        self.decoder.orientation().ok()
    }

    /// Leaves a window that covers `region` at the start of `out`, as tightly packed RGB.
    pub fn decode(self, region: &Rect, out: &mut Vec<u8>) -> Result<Rect, DecodeError> {
        let size = Size { width: self.size().0 as usize, height: self.size().1 as usize };
        if self.format == "WebP"
            && let Some(window) = webp::decode_still(self.file, size, region, out)?
        {
            return Ok(window);
        }
        let (color, len) = (self.decoder.color_type(), self.decoder.total_bytes() as usize);
        let pixels = size.area();
        let out = reserve(out, len.max(3 * pixels));
        self.decoder.read_image(&mut out[..len]).map_err(|error| damaged(self.format, error))?;
        let word = |bytes: &[u8], at: usize| u16::from_ne_bytes([bytes[2 * at], bytes[2 * at + 1]]);
        let high = |bytes: &[u8], at| (word(bytes, at) >> 8) as u8;
        match color {
            ColorType::Rgb8 => {}
            ColorType::Rgba8 => to_rgb(out, pixels, |[r, g, b, _]| [r, g, b]),
            ColorType::L8 => to_rgb(out, pixels, |[grey]| [grey; 3]),
            ColorType::La8 => to_rgb(out, pixels, |[grey, _]| [grey; 3]),
            // PIL clips 16-bit grey, though it keeps the high byte of every other 16-bit kind.
            ColorType::L16 => to_rgb(out, pixels, |p: [u8; 2]| [word(&p, 0).min(255) as u8; 3]),
            ColorType::La16 => to_rgb(out, pixels, |p: [u8; 4]| [high(&p, 0); 3]),
            ColorType::Rgb16 => to_rgb(out, pixels, |p: [u8; 6]| [0, 1, 2].map(|c| high(&p, c))),
            ColorType::Rgba16 => to_rgb(out, pixels, |p: [u8; 8]| [0, 1, 2].map(|c| high(&p, c))),
            _ => {
                let cause = format!("{color:?} pixels are not supported");
                return Err(DecodeError::Damaged { format: self.format, cause });
            }
        }
        Ok(size.rect())
    }
}

fn damaged(format: &'static str, error: ImageError) -> DecodeError {
    let cause = match &error {
        ImageError::IoError(_) => "the file is cut short".into(),
        ImageError::Decoding(inner) => {
            std::error::Error::source(inner).map_or(error.to_string(), ToString::to_string)
        }
        _ => error.to_string(),
    };
    DecodeError::Damaged { format, cause }
}
