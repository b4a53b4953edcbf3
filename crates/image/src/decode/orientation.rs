//! Turns stored pixels upright, as an EXIF orientation asks.

use image::metadata::Orientation as Exif;

use crate::pixels::{Flips, Rect, Size, View, reserve};

/// The upright image is the stored one flipped, then transposed.
#[derive(Clone, Copy)]
pub(super) struct Orientation {
    /// As EXIF has it.
    pub number: u8,
    flips: Flips,
    transpose: bool,
}

impl From<Exif> for Orientation {
    fn from(exif: Exif) -> Self {
        let number = exif.to_exif();
        let flips = Flips {
            columns: matches!(number, 2 | 3 | 7 | 8),
            rows: matches!(number, 3 | 4 | 6 | 7),
        };
        Self { number, flips, transpose: number >= 5 }
    }
}

impl Orientation {
    pub fn upright_size(self, stored: Size) -> Size {
        if self.transpose { Size { width: stored.height, height: stored.width } } else { stored }
    }

    /// Where a part of the upright image lies in the stored one.
    pub fn stored_region(self, upright: &Rect, stored: Size) -> Rect {
        let Rect { columns, rows } = upright.clone();
        let rect =
            if self.transpose { Rect { columns: rows, rows: columns } } else { upright.clone() };
        rect.mirrored(stored, self.flips)
    }

    pub fn turn_upright<'a>(self, stored: View<'a, u8>, out: &'a mut Vec<u8>) -> View<'a, u8> {
        if !(self.transpose || self.flips.columns || self.flips.rows) {
            return stored;
        }
        let (from, size) = (stored.size(), self.upright_size(stored.size()));
        let out = reserve(out, 3 * size.area());
        let pixels = out.as_chunks_mut().0;
        // Narrow strips keep the rows that a transposition writes in the cache.
        for strip in (0..from.width).step_by(64) {
            for y in 0..from.height {
                let row = stored.pixels(self.flips.row(y, from));
                for x in strip..from.width.min(strip + 64) {
                    let at = if self.transpose { x * size.width + y } else { y * size.width + x };
                    pixels[at] = row[self.flips.column(x, from)];
                }
            }
        }
        View::new(out, size)
    }
}
