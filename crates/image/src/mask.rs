//! Draws COCO's masks straight into the transformed image.
//!
//! Every step moves whole rows and columns, so the steps come down to one source for each output
//! row and column, and no mask is ever drawn at its original size.

use crate::gather::padded_source;
use crate::geometry::Step;
use crate::{Objects, Size};

/// COCO traces outlines on a grid this much finer than the pixels.
const FINE: i64 = 5;

/// Draws the masks of one image.
pub struct MaskPainter {
    annotated: Size,
    columns: Vec<Option<usize>>,
    rows: Vec<Option<usize>>,
    /// Where the mask switches on or off, counting down the columns.
    switches: Vec<usize>,
    column: Vec<u8>,
}

impl MaskPainter {
    /// For the steps that `objects` have followed.
    pub fn new(objects: &Objects) -> Self {
        let axis = |is_rows: bool| {
            let len = |size: Size| if is_rows { size.height } else { size.width };
            let source = |at: usize, &(ref step, from): &(Step, Size)| match step {
                Step::Crop(rect) => {
                    Some(at + if is_rows { rect.rows.start } else { rect.columns.start })
                }
                Step::Pad(padding) => {
                    let at = at as isize - padding.sides[usize::from(is_rows)] as isize;
                    padded_source(at, len(from) as isize, padding.mode)
                }
                // The rule of torch's "nearest", which torchvision applies to masks.
                &Step::Resize(to, _) => Some(
                    ((at as f32 * (len(from) as f32 / len(to) as f32)) as usize).min(len(from) - 1),
                ),
                Step::Flip(flips) => {
                    Some(if is_rows { flips.row(at, from) } else { flips.column(at, from) })
                }
            };
            (0..len(objects.size())).map(|at| objects.trail.iter().try_rfold(at, source)).collect()
        };
        let annotated = objects.trail[0].1;
        Self {
            annotated,
            columns: axis(false),
            rows: axis(true),
            switches: Vec::new(),
            column: Vec::new(),
        }
    }

    /// Sets the pixels of a mask given as lengths of alternating runs, zeros first.
    pub fn paint_runs(&mut self, runs: &[u32], out: &mut [u8]) {
        self.switches.clear();
        self.switches.extend(runs.iter().scan(0, |end, &run| {
            *end += run as usize;
            Some(*end)
        }));
        self.paint(out);
    }

    /// Sets the pixels that pycocotools counts as inside a polygon, given as x and y in turn.
    pub fn paint_polygon(&mut self, points: &[f64], out: &mut [u8]) {
        let Size { width, height } = self.annotated;
        // A stray coordinate must not make an edge take minutes to trace.
        let reach = 4.0 * width.max(height) as f64;
        let snap = |it: f64| (FINE as f64 * it.clamp(-reach, reach) + 0.5) as i64;
        let corners: Vec<[i64; 2]> =
            points.as_chunks().0.iter().map(|point| point.map(snap)).collect();
        let mut outline =
            corners.iter().zip(corners.iter().cycle().skip(1)).flat_map(|(&a, &b)| trace(a, b));
        let Some(mut last) = outline.next() else { return };
        self.switches.clear();
        outline.for_each(|point| {
            // The mask switches wherever the outline passes the centre of a column.
            let left = if point[0] < last[0] { point[0] } else { point[0] - 1 };
            if point[0] != last[0] && left % FINE == FINE / 2 && left / FINE < width as i64 {
                let y = (point[1].min(last[1]) + FINE / 2).div_euclid(FINE).clamp(0, height as i64);
                self.switches.push((left / FINE) as usize * height + y as usize);
            }
            last = point;
        });
        self.switches.sort_unstable();
        self.paint(out);
    }

    fn paint(&mut self, out: &mut [u8]) {
        let height = self.annotated.height;
        for (x, top) in
            self.columns.iter().enumerate().filter_map(|(x, it)| Some((x, (*it)? * height)))
        {
            let before = self.switches.partition_point(|&at| at <= top);
            let within =
                self.switches[before..].iter().map(|at| at - top).take_while(|&y| y < height);
            if before % 2 == 0 && within.clone().next().is_none() {
                continue;
            }
            self.column.clear();
            for (passed, end) in (before..).zip(within.chain([height])) {
                self.column.resize(end, passed as u8 % 2);
            }
            for (row, source) in out.chunks_exact_mut(self.columns.len()).zip(&self.rows) {
                if source.is_some_and(|y| self.column[y] == 1) {
                    row[x] = 1;
                }
            }
        }
    }
}

/// The grid points from `a` to `b`, the same ones in either direction.
fn trace(a: [i64; 2], b: [i64; 2]) -> impl Iterator<Item = [i64; 2]> {
    let long = usize::from((b[0] - a[0]).abs() < (b[1] - a[1]).abs());
    let (start, end) = if a[long] <= b[long] { (a, b) } else { (b, a) };
    let steps = end[long] - start[long];
    let slope = (end[1 - long] - start[1 - long]) as f64 / steps.max(1) as f64;
    (0..=steps).map(move |step| {
        let step = if start == a { step } else { steps - step };
        let across = (start[1 - long] as f64 + slope * step as f64 + 0.5) as i64;
        if long == 0 { [start[0] + step, across] } else { [across, start[1] + step] }
    })
}
