//! Decodes any supported file to RGB, as PIL's `convert("RGB")` gives it.

mod colour;
mod orientation;
mod raster;
mod raw;
mod tiff;
mod webp;

use std::panic::{AssertUnwindSafe, catch_unwind};

use forebay_jpeg::Jpeg;
use image::metadata::Orientation as Exif;
use orientation::Orientation;
use raster::Raster;
pub use raw::RawLayout;

use self::tiff::Tiff;
use crate::MAX_PIXELS;
use crate::pixels::{Rect, Size, View, reserve};

/// Why a file cannot be decoded.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum DecodeError {
    #[error("the file is empty")]
    Empty,
    #[error("it is not a JPEG, PNG, WebP, GIF, BMP, TIFF or PNM image; it starts with \"{0}\"")]
    Unknown(String),
    #[error("it claims {0} pixels; the limit is {MAX_PIXELS}")]
    TooLarge(Size),
    #[error("bad {format}: {cause}")]
    Damaged { format: &'static str, cause: String },
    #[error("it made the decoder crash; please report this")]
    Crashed,
}

/// A codec that panics on a strange file costs that sample, and not the thread.
pub fn guarded<T>(decode: impl FnOnce() -> T) -> Result<T, DecodeError> {
    catch_unwind(AssertUnwindSafe(decode)).map_err(|_| DecodeError::Crashed)
}

impl From<forebay_jpeg::Error> for DecodeError {
    fn from(error: forebay_jpeg::Error) -> Self {
        Self::Damaged { format: "JPEG", cause: error.to_string() }
    }
}

/// Memory that one thread reuses from image to image.
#[derive(Default)]
pub struct DecodeScratch {
    jpeg: forebay_jpeg::Workspace,
    pixels: Vec<u8>,
    upright: Vec<u8>,
}

enum Codec<'file> {
    Jpeg(Jpeg<'file>),
    Tiff(Box<Tiff<'file>>),
    Raster(Raster<'file>),
    Raw(&'file [u8], RawLayout),
}

/// An image file whose header has been read. Its content decides the format, never its name.
pub struct Encoded<'file> {
    codec: Codec<'file>,
    stored: Size,
    orientation: Orientation,
}

/// The EXIF orientation that a file has, and that decoding applies only on request.
pub fn exif_orientation(file: &[u8]) -> Option<u8> {
    let [always, on_request] =
        [false, true].map(|apply| Encoded::open(file, apply).ok().map(|it| it.orientation.number));
    on_request.filter(|_| on_request != always)
}

impl<'file> Encoded<'file> {
    /// Reads the header, and refuses an outsize image before anything is allocated for it.
    pub fn open(file: &'file [u8], apply_exif: bool) -> Result<Self, DecodeError> {
        let (codec, (width, height), exif) = match file {
            [] => return Err(DecodeError::Empty),
            [0xff, 0xd8, ..] => {
                let jpeg = Jpeg::open(file, apply_exif)?;
                let (size, exif) = (jpeg.size(), jpeg.exif().and_then(Exif::from_exif_chunk));
                (Codec::Jpeg(jpeg), size, exif)
            }
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => {
                // PIL turns a TIFF upright unasked, and so do we.
                let tiff = Box::new(Tiff::open(file)?);
                let (size, exif) = (tiff.size, tiff.orientation);
                (Codec::Tiff(tiff), size, exif)
            }
            _ => {
                let mut raster = Raster::open(file)?;
                let (size, exif) =
                    (raster.size(), apply_exif.then(|| raster.orientation()).flatten());
                (Codec::Raster(raster), size, exif)
            }
        };
        let stored = Size { width: width as usize, height: height as usize };
        Self::new(codec, stored, exif.unwrap_or(Exif::NoTransforms).into())
    }

    /// For bare pixels, which have no header.
    pub fn raw(file: &'file [u8], layout: RawLayout) -> Result<Self, DecodeError> {
        if file.len() != layout.size.area().saturating_mul(layout.channels) {
            let cause = format!("its {} bytes are not {} pixels", file.len(), layout.size);
            return Err(DecodeError::Damaged { format: "raw", cause });
        }
        Self::new(Codec::Raw(file, layout), layout.size, Exif::NoTransforms.into())
    }

    fn new(
        codec: Codec<'file>,
        stored: Size,
        orientation: Orientation,
    ) -> Result<Self, DecodeError> {
        let encoded = Self { codec, stored, orientation };
        match stored.area() {
            0 => Err(DecodeError::Damaged {
                format: encoded.format(),
                cause: "it has no pixels".into(),
            }),
            1..=MAX_PIXELS => Ok(encoded),
            _ => Err(DecodeError::TooLarge(stored)),
        }
    }

    /// The name of its format.
    pub fn format(&self) -> &'static str {
        match &self.codec {
            Codec::Jpeg(_) => "JPEG",
            Codec::Tiff(_) => "TIFF",
            Codec::Raster(raster) => raster.format(),
            Codec::Raw(..) => "raw",
        }
    }

    /// Its size, upright if the orientation is applied.
    pub fn size(&self) -> Size {
        self.orientation.upright_size(self.stored)
    }

    /// Whether `decode` takes a `shrink` above 1.
    pub fn can_shrink(&self) -> bool {
        matches!(&self.codec, Codec::Jpeg(jpeg) if jpeg.can_shrink())
    }

    /// Decodes `region` of the image scaled down by `shrink`, exactly as a full decode has it.
    pub fn decode<'out>(
        self,
        region: &Rect,
        shrink: usize,
        scratch: &'out mut DecodeScratch,
    ) -> Result<View<'out, u8>, DecodeError> {
        let DecodeScratch { jpeg: workspace, pixels, upright } = scratch;
        let region = self.orientation.stored_region(region, self.stored.shrunk(shrink));
        let decoded = match self.codec {
            Codec::Jpeg(jpeg) => {
                let [columns, rows] = [&region.columns, &region.rows]
                    .map(|range| range.start as u32..range.end as u32);
                let window = jpeg
                    .decode(shrink as u32, columns, rows, workspace, |len| reserve(pixels, len))?;
                let size = Size { width: window.columns.len(), height: window.rows.len() };
                if window.is_cmyk {
                    // PIL takes the inks to be stored inverted, as Photoshop does.
                    colour::to_rgb(pixels, size.area(), |inks| {
                        colour::from_cmyk(inks.map(|ink| !ink))
                    });
                }
                Rect::at(window.columns.start as usize, window.rows.start as usize, size)
            }
            Codec::Tiff(tiff) => tiff.decode(&region, pixels).map(|()| region.clone())?,
            Codec::Raster(raster) => raster.decode(&region, pixels)?,
            Codec::Raw(file, layout) => {
                layout.decode(file, &region, pixels);
                region.clone()
            }
        };
        let inside = region.within(&decoded);
        Ok(self.orientation.turn_upright(View::new(pixels, decoded.size()).crop(&inside), upright))
    }
}
