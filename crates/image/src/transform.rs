//! The transforms as users describe them, with torchvision's parameters.

use std::ops::RangeInclusive;

use crate::{Amounts, BoxLimits, Dtype, Effect, Size};

/// One step of a transform list. The front end checks that parameters are in range.
#[derive(Clone, Debug)]
#[expect(
    missing_docs,
    reason = "these are torchvision's and Albumentations' transforms, under their names"
)]
pub enum Transform {
    Resize { to: ResizeTo, filter: Filter },
    CenterCrop(Size),
    RandomCrop { size: Size, padding: Padding, pad_if_needed: bool },
    RandomResizedCrop { size: Size, scale: Span, ratio: Span, filter: Filter },
    RandomSizedBBoxSafeCrop { size: Size, erosion: f64, filter: Filter },
    FixedSizeCrop { size: Size, mode: PaddingMode },
    RandomIoUCrop(IouCrop),
    Pad(Padding),
    ZoomOut { range: Span, mode: PaddingMode },
    ScaleJitter { target: Size, range: Span, filter: Filter },
    SanitizeBoundingBoxes(BoxLimits),
    Effect(Effect, Amounts),
    RandomHorizontalFlip { probability: f64 },
    RandomVerticalFlip { probability: f64 },
    ToDtype { dtype: Dtype, scale: bool },
    Normalize { mean: [f64; 3], std: [f64; 3] },
    RandomErasing { probability: f64, scale: Span, ratio: Span, value: Erasure },
}

pub(crate) type Span = RangeInclusive<f64>;

/// The arguments of `RandomIoUCrop`.
#[derive(Clone, Debug)]
pub struct IouCrop {
    /// Of each side.
    pub scale: Span,
    /// Width over height.
    pub ratio: Span,
    /// One of these is the least overlap with a box. From 1 on, the image stays whole.
    pub overlaps: Vec<f64>,
    /// Crops that are tried before another overlap is drawn.
    pub trials: usize,
}

/// The size that `Resize` aims at.
#[derive(Clone, Copy, Debug)]
pub enum ResizeTo {
    /// This size, whatever the aspect ratio.
    Exactly(Size),
    /// The image's aspect ratio, at the largest size whose sides are within these lengths.
    Within {
        /// The length of the shorter side.
        shorter: Option<usize>,
        /// The length of the longer side.
        longer: Option<usize>,
    },
    /// The same with the rounding of `RandomShortestSize`: the shorter side, and the most for the longer.
    Shortest(usize, Option<usize>),
}

/// How pixels are interpolated.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the usual names")]
pub enum Filter {
    Nearest,
    Bilinear { antialias: bool },
    Bicubic { antialias: bool },
}

/// A border around the image.
#[derive(Clone, Copy, Debug)]
pub struct Padding {
    /// Left, top, right and bottom.
    pub sides: [usize; 4],
    /// What the border shows.
    pub mode: PaddingMode,
}

/// What a border shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PaddingMode {
    /// One colour, on the scale that the image has at that step.
    Constant([f32; 3]),
    /// The outermost pixel.
    Edge,
    /// The image mirrored around its outermost pixel.
    Reflect,
    /// The image mirrored around its edge.
    Symmetric,
}

/// What an erased rectangle shows.
#[derive(Clone, Copy, Debug)]
pub enum Erasure {
    /// One colour, on the scale that the image has at that step.
    Constant([f32; 3]),
    /// Standard normal noise.
    Noise,
}

/// Why a transform cannot be applied.
#[derive(Debug, thiserror::Error)]
pub enum TransformError {
    /// It does not suit this image, though it may suit others.
    #[error("{0}")]
    Unfit(String),
    /// The list is wrong for any image.
    #[error("{0}")]
    Invalid(String),
}
