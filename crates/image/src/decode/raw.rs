//! Images that are stored as bare bytes.

use crate::pixels::{Rect, Size, reserve};

/// How such an image is laid out.
#[derive(Clone, Copy)]
pub struct RawLayout {
    /// Its size.
    pub size: Size,
    /// 1 for grey, 3 for RGB, 4 with alpha.
    pub channels: usize,
    /// Whether each channel has a plane of its own.
    pub planar: bool,
}

impl RawLayout {
    pub(super) fn decode(&self, file: &[u8], region: &Rect, out: &mut Vec<u8>) {
        let width = region.columns.len();
        let rows = reserve(out, 3 * region.size().area()).as_chunks_mut().0.chunks_exact_mut(width);
        for (y, out) in region.rows.clone().zip(rows) {
            let first = y * self.size.width + region.columns.start;
            if self.planar || self.channels == 1 {
                let plane =
                    |c: usize| &file[c % self.channels * self.size.area() + first..][..width];
                let values = plane(0).iter().zip(plane(1)).zip(plane(2));
                out.iter_mut().zip(values).for_each(|(out, ((&r, &g), &b))| *out = [r, g, b]);
            } else if self.channels == 3 {
                out.as_flattened_mut().copy_from_slice(&file[3 * first..][..3 * width]);
            } else {
                let pixels = file[4 * first..].as_chunks::<4>().0;
                out.iter_mut().zip(pixels).for_each(|(out, &[r, g, b, _])| *out = [r, g, b]);
            }
        }
    }
}
