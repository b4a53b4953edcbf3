//! Crops, pads, flips and resizes, each computed only where a later step will look.

use crate::gather::Gather;
use crate::pixels::{Flips, Rect, Size, View};
use crate::resize::{Resample, Resize};
use crate::{Filter, MAX_PIXELS, Padding, TransformError};

/// One geometric step with its random choices made.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    Crop(Rect),
    Pad(Padding),
    Resize(Size, Filter),
    Flip(Flips),
}

impl Step {
    pub fn output(&self, input: Size) -> Size {
        match self {
            Self::Crop(rect) => rect.size(),
            Self::Pad(Padding { sides: [left, top, right, bottom], .. }) => {
                Size { width: input.width + left + right, height: input.height + top + bottom }
            }
            Self::Resize(size, _) => *size,
            Self::Flip(_) => input,
        }
    }
}

enum Kernel {
    Gather(Gather),
    Resize(Resize),
}

/// The work that a list of steps comes down to. Crops have vanished into the regions.
pub(crate) struct Geometry {
    /// The part of the source that the first kernel reads.
    pub region: Rect,
    kernels: Vec<Kernel>,
    /// Left to the final write.
    pub flips: Flips,
    pub output: Size,
}

impl Geometry {
    pub fn new(source: Size, steps: &[Step]) -> Result<Self, TransformError> {
        let output = size_after(source, steps);
        let (mut region, mut flips, mut kernels) = (output.rect(), Flips::default(), Vec::new());
        for (done, step) in steps.iter().enumerate().rev() {
            if region.size().area() > MAX_PIXELS {
                return Err(TransformError::Unfit(format!(
                    "the transforms would make it {} pixels, over the limit of {MAX_PIXELS}",
                    region.size()
                )));
            }
            let input = size_after(source, &steps[..done]);
            let kernel = match *step {
                Step::Crop(ref crop) => {
                    let left = crop.columns.start + region.columns.start;
                    region = Rect::at(left, crop.rows.start + region.rows.start, region.size());
                    continue;
                }
                Step::Pad(_) | Step::Resize(..) if step.output(input) == input => continue,
                Step::Flip(flip) if kernels.is_empty() => {
                    flips = Flips {
                        columns: flips.columns ^ flip.columns,
                        rows: flips.rows ^ flip.rows,
                    };
                    region = region.mirrored(input, flip);
                    continue;
                }
                Step::Flip(flip) => Kernel::Gather(Gather::flip(input, flip, &region)),
                Step::Pad(padding) => Kernel::Gather(Gather::pad(input, padding, &region)),
                Step::Resize(to, Filter::Nearest) => {
                    Kernel::Gather(Gather::nearest(input, to, &region))
                }
                Step::Resize(to, filter) => Kernel::Resize(Resize::new(input, to, filter, &region)),
            };
            region = match &kernel {
                Kernel::Gather(gather) => gather.region(),
                Kernel::Resize(resize) => resize.region(),
            };
            kernels.push(kernel);
        }
        kernels.reverse();
        Ok(Self { region, kernels, flips, output })
    }

    /// Runs the kernels on the pixels of `region`, and hands the result to `finish`.
    pub fn apply<T: Resample>(
        &self,
        source: View<T>,
        scratch: &mut [Vec<T>; 3],
        finish: impl FnOnce(View<T>),
    ) {
        let [current, next, between] = scratch;
        let mut layout = None;
        for kernel in &self.kernels {
            let input =
                layout.map_or(source, |(size, stride)| View::with_stride(current, size, stride));
            let output = match kernel {
                Kernel::Gather(gather) => gather.apply(input, next),
                Kernel::Resize(resize) => T::resize(resize, input, between, next),
            };
            layout = Some((output.size(), output.stride));
            std::mem::swap(current, next);
        }
        finish(layout.map_or(source, |(size, stride)| View::with_stride(current, size, stride)));
    }
}

pub(crate) fn size_after(source: Size, steps: &[Step]) -> Size {
    steps.iter().fold(source, |size, step| step.output(size))
}

/// If the steps begin by shrinking the image (or a crop of it) to half or less, rewrites them for a
/// source that the decoder has already shrunk. Returns that factor and the new source size.
pub(crate) fn leave_shrinking_to_decoder(source: Size, steps: &mut [Step]) -> (usize, Size) {
    let (crop, to) = match steps {
        [Step::Resize(to, _), ..] => (None, *to),
        [Step::Crop(crop), Step::Resize(to, _), ..] => (Some(crop), *to),
        _ => return (1, source),
    };
    let from = crop.as_ref().map_or(source, |crop| crop.size());
    let shrink = 1 << (from.width / to.width).min(from.height / to.height).clamp(1, 8).ilog2();
    if let Some(crop) = crop {
        for range in [&mut crop.columns, &mut crop.rows] {
            *range = (range.start + shrink / 2) / shrink..(range.end + shrink / 2) / shrink;
        }
    }
    (shrink, source.shrunk(shrink))
}
