//! Decodes a window of a JPEG, bit for bit as a full decode gives it.
//!
//! libjpeg-turbo parses the file and does the inverse DCT, upsampling and colour conversion with
//! its SIMD kernels. Most of a photo's time goes to Huffman decoding, though, and a window has to
//! walk through everything before it. So for ordinary sequential files [`scan`] takes the place of
//! that one stage: it passes over unwanted blocks several symbols at a time, and jumps over whole
//! restart intervals. For progressive files, [`bands`] reads the scans that take nearly all the time.

mod bands;
mod bits;
mod ffi;
mod huffman;
mod scan;
mod unstuff;
mod write;

use std::ops::Range;

use bands::BandReader;
use ffi::Decompressor;
pub use scan::Workspace;
pub use write::{encode, transcode};

/// Why a JPEG cannot be decoded or written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Upsampling takes another path in libjpeg when a subsampled row has only a few values.
const MIN_WINDOW_WIDTH: u32 = 16;

/// A JPEG whose header has been read.
pub struct Jpeg<'file> {
    file: &'file [u8],
    decompressor: Decompressor<'file>,
}

/// The part of the image that [`Jpeg::decode`] wrote, as tightly packed rows.
pub struct Window {
    /// The columns written; they cover those asked for.
    pub columns: Range<u32>,
    /// The rows written; they cover those asked for, and only those are sure to be right.
    pub rows: Range<u32>,
    /// Whether a pixel is four inks as the file stores them, rather than RGB.
    pub is_cmyk: bool,
}

impl<'file> Jpeg<'file> {
    /// Reads the header. It allocates nothing that grows with the image.
    pub fn open(file: &'file [u8], keep_exif: bool) -> Result<Self, Error> {
        Ok(Self { file, decompressor: Decompressor::open(file, keep_exif)? })
    }

    /// Width and height.
    pub fn size(&self) -> (u32, u32) {
        (self.decompressor.frame().width, self.decompressor.frame().height)
    }

    /// The EXIF block, if there is one and `open` was told to keep it.
    pub fn exif(&self) -> Option<&[u8]> {
        self.decompressor.exif()
    }

    /// Whether `decode` takes a `shrink` above 1.
    pub fn can_shrink(&self) -> bool {
        self.decompressor.frame().scalable
    }

    /// Decodes at least `columns` and `rows` of the image, scaled down by `shrink` (1, 2, 4 or 8),
    /// into the buffer that `allocate` returns for a number of bytes.
    pub fn decode<'out>(
        mut self,
        shrink: u32,
        columns: Range<u32>,
        rows: Range<u32>,
        workspace: &mut Workspace,
        allocate: impl FnOnce(usize) -> &'out mut [u8],
    ) -> Result<Window, Error> {
        let decompressor = &mut self.decompressor;
        decompressor.start(
            shrink,
            rows.end,
            &mut BandReader::new(self.file, &mut workspace.unstuffed),
        )?;
        let mut reader =
            decompressor.scan().map(|scan| workspace.reader(self.file, &scan)).transpose()?;
        let frame = decompressor.frame();
        let (columns, rows) = if frame.croppable {
            (with_context(columns, frame.width), rows)
        } else {
            (0..frame.width, 0..frame.height)
        };
        let columns = decompressor.crop(columns)?;
        let out = allocate(columns.len() * rows.len() * decompressor.channels());
        decompressor.read(rows.clone(), out, reader.as_mut())?;
        Ok(Window { columns, rows, is_cmyk: decompressor.frame().cmyk })
    }
}

/// Chroma is interpolated between neighbours, so the window's own edges must stay out of sight.
fn with_context(columns: Range<u32>, width: u32) -> Range<u32> {
    let start = columns.start.saturating_sub(1).min(width.saturating_sub(MIN_WINDOW_WIDTH));
    start..(columns.end + 1).max(start + MIN_WINDOW_WIDTH).min(width)
}
