//! Sizes, rectangles and views of interleaved RGB pixels.

use std::fmt;
use std::ops::Range;

/// A size in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// Columns.
    pub width: usize,
    /// Rows.
    pub height: usize,
}

impl Size {
    /// The number of pixels.
    pub fn area(self) -> usize {
        self.width.saturating_mul(self.height)
    }

    /// The rectangle that covers an image of this size.
    pub fn rect(self) -> Rect {
        Rect::at(0, 0, self)
    }

    /// The size after a JPEG decoder has scaled by `1 / factor`.
    pub(crate) fn shrunk(self, factor: usize) -> Self {
        Self { width: self.width.div_ceil(factor), height: self.height.div_ceil(factor) }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} x {}", self.width, self.height)
    }
}

/// A rectangle within an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rect {
    /// From the left.
    pub columns: Range<usize>,
    /// From the top.
    pub rows: Range<usize>,
}

impl Rect {
    /// The rectangle of `size` with the given top left corner.
    pub fn at(left: usize, top: usize, size: Size) -> Self {
        Self { columns: left..left + size.width, rows: top..top + size.height }
    }

    /// Its size.
    pub fn size(&self) -> Size {
        Size { width: self.columns.len(), height: self.rows.len() }
    }

    /// The smallest rectangle around both.
    pub fn union(&self, other: &Self) -> Self {
        let both = |a: &Range<usize>, b: &Range<usize>| a.start.min(b.start)..a.end.max(b.end);
        Self { columns: both(&self.columns, &other.columns), rows: both(&self.rows, &other.rows) }
    }

    /// Where it lies within `outer`.
    pub fn within(&self, outer: &Self) -> Self {
        Self::at(
            self.columns.start - outer.columns.start,
            self.rows.start - outer.rows.start,
            self.size(),
        )
    }

    /// Where it lies once an image of `size` is flipped.
    pub(crate) fn mirrored(&self, size: Size, flips: Flips) -> Self {
        let left = if flips.columns { size.width - self.columns.end } else { self.columns.start };
        let top = if flips.rows { size.height - self.rows.end } else { self.rows.start };
        Self::at(left, top, self.size())
    }
}

/// Which axes run backwards.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Flips {
    pub columns: bool,
    pub rows: bool,
}

impl Flips {
    pub const COLUMNS: Self = Self { columns: true, rows: false };
    pub const ROWS: Self = Self { columns: false, rows: true };

    /// The column of an image of `size` that is shown at `x`.
    pub fn column(self, x: usize, size: Size) -> usize {
        if self.columns { size.width - 1 - x } else { x }
    }

    /// The row of an image of `size` that is shown at `y`.
    pub fn row(self, y: usize, size: Size) -> usize {
        if self.rows { size.height - 1 - y } else { y }
    }
}

/// Borrowed pixels, three values each.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    /// From the first pixel to the end of the buffer, which lets vector loads run past a row.
    pub(crate) data: &'a [T],
    pub(crate) stride: usize,
    size: Size,
}

impl<'a, T: Copy> View<'a, T> {
    /// Views tightly packed rows at the start of `data`.
    pub fn new(data: &'a [T], size: Size) -> Self {
        Self::with_stride(data, size, 3 * size.width)
    }

    pub(crate) fn with_stride(data: &'a [T], size: Size, stride: usize) -> Self {
        assert!(size.area() > 0 && data.len() >= (size.height - 1) * stride + 3 * size.width);
        Self { data, stride, size }
    }

    /// Its size.
    pub fn size(&self) -> Size {
        self.size
    }

    /// The values of row `y`.
    pub fn row(&self, y: usize) -> &'a [T] {
        &self.data[y * self.stride..][..3 * self.size.width]
    }

    pub(crate) fn pixels(&self, y: usize) -> &'a [[T; 3]] {
        self.row(y).as_chunks().0
    }

    /// The part under `rect`, which must lie inside the view.
    pub fn crop(&self, rect: &Rect) -> Self {
        assert!(rect.columns.end <= self.size.width && rect.rows.end <= self.size.height);
        let start = rect.rows.start * self.stride + 3 * rect.columns.start;
        Self::with_stride(&self.data[start..], rect.size(), self.stride)
    }
}

/// Spare values after an image, so that its last rows can take the vector kernels too.
const SLACK: usize = 64;

/// Makes `buffer` hold at least `len` values, of any content.
pub(crate) fn reserve<T: Copy + Default>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    // One outsize image must not pin its memory for the rest of the epoch.
    let is_outsize = buffer.len() > (64 << 20).max(4 * len);
    if buffer.len() < len + SLACK || is_outsize {
        // A fresh zeroed allocation costs nothing until it is written, unlike `resize`.
        *buffer = vec![T::default(); len + len / 8 + SLACK];
    }
    buffer
}
