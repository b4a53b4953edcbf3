//! Steps that only move pixels: padding, flips and nearest-neighbour resizing.

use std::ops::Range;

use crate::pixels::{Flips, Rect, Size, View, reserve};
use crate::resize::Resample;
use crate::{Padding, PaddingMode};

/// For each output column and row, the one of the input that it shows, or none for the fill.
pub(crate) struct Gather {
    columns: Vec<Option<usize>>,
    rows: Vec<Option<usize>>,
    fill: [f32; 3],
}

impl Gather {
    pub fn flip(input: Size, flips: Flips, wanted: &Rect) -> Self {
        Self {
            columns: wanted.columns.clone().map(|x| Some(flips.column(x, input))).collect(),
            rows: wanted.rows.clone().map(|y| Some(flips.row(y, input))).collect(),
            fill: [0.0; 3],
        }
    }

    pub fn pad(input: Size, Padding { sides, mode }: Padding, wanted: &Rect) -> Self {
        let axis = |wanted: &Range<usize>, before: usize, len: usize| {
            let source = |at| padded_source(at as isize - before as isize, len as isize, mode);
            wanted.clone().map(source).collect()
        };
        Self {
            columns: axis(&wanted.columns, sides[0], input.width),
            rows: axis(&wanted.rows, sides[1], input.height),
            fill: if let PaddingMode::Constant(fill) = mode { fill } else { [0.0; 3] },
        }
    }

    pub fn nearest(input: Size, output: Size, wanted: &Rect) -> Self {
        let axis = |wanted: &Range<usize>, from: usize, to: usize| {
            // PIL adds the step up, and its rounding errors decide the ties.
            let step = from as f64 / to as f64;
            let centres = std::iter::successors(Some(step / 2.0), |centre| Some(centre + step));
            let sources = centres.map(|centre| Some((centre as usize).min(from - 1)));
            sources.take(wanted.end).skip(wanted.start).collect()
        };
        Self {
            columns: axis(&wanted.columns, input.width, output.width),
            rows: axis(&wanted.rows, input.height, output.height),
            fill: [0.0; 3],
        }
    }

    /// The part of the input that `apply` needs; one pixel if all is fill.
    pub fn region(&self) -> Rect {
        let span = |sources: &[Option<usize>]| {
            let sources = sources.iter().flatten().copied();
            sources.clone().min().unwrap_or(0)..sources.max().unwrap_or(0) + 1
        };
        Rect { columns: span(&self.columns), rows: span(&self.rows) }
    }

    pub fn apply<'out, T: Resample>(&self, input: View<T>, out: &'out mut Vec<T>) -> View<'out, T> {
        let Rect { columns: Range { start: left, .. }, rows: Range { start: top, .. } } =
            self.region();
        let size = Size { width: self.columns.len(), height: self.rows.len() };
        let fill = self.fill.map(T::from_f32);
        let follows = |a: &Option<usize>, b: &Option<usize>| a.map(|a| a + 1) == *b;
        let runs: Vec<_> = self.columns.chunk_by(follows).map(|run| (run[0], run.len())).collect();
        let out = reserve(out, 3 * size.area());
        for (row, source) in out.as_chunks_mut().0.chunks_exact_mut(size.width).zip(&self.rows) {
            let Some(source) = source.map(|y| input.pixels(y - top)) else {
                row.fill(fill);
                continue;
            };
            let mut done = 0;
            for &(first, len) in &runs {
                match first {
                    None => row[done..][..len].fill(fill),
                    Some(x) if len == 1 => row[done] = source[x - left],
                    Some(x) => row[done..][..len].copy_from_slice(&source[x - left..][..len]),
                }
                done += len;
            }
        }
        View::new(out, size)
    }
}

pub(crate) fn padded_source(at: isize, len: isize, mode: PaddingMode) -> Option<usize> {
    let source = match mode {
        _ if (0..len).contains(&at) => at,
        PaddingMode::Constant(_) => return None,
        PaddingMode::Edge => at.clamp(0, len - 1),
        PaddingMode::Reflect => {
            let period = (2 * len - 2).max(1);
            at.rem_euclid(period).min(period - at.rem_euclid(period))
        }
        PaddingMode::Symmetric => at.rem_euclid(2 * len).min(2 * len - 1 - at.rem_euclid(2 * len)),
    };
    Some(source as usize)
}
