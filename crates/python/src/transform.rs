//! Builds native transforms from checked arguments. Sizes are (height, width), as in torchvision.

use forebay_image::{
    self as image, Amounts, BoxLimits, Dtype, Effect, Erasure, Filter, IouCrop, Padding,
    PaddingMode, ResizeTo, Size, Warp,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

type Pair<T> = (T, T);

#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Transform(pub image::Transform);

#[pymethods]
impl Transform {
    #[staticmethod]
    fn resize(to: Pair<usize>, interpolation: &str, antialias: bool) -> PyResult<Self> {
        let (to, filter) = (ResizeTo::Exactly(size(to)), filter(interpolation, antialias)?);
        Ok(Self(image::Transform::Resize { to, filter }))
    }

    #[staticmethod]
    fn resize_within(
        shorter: Option<usize>,
        longer: Option<usize>,
        interpolation: &str,
        antialias: bool,
    ) -> PyResult<Self> {
        let (to, filter) =
            (ResizeTo::Within { shorter, longer }, filter(interpolation, antialias)?);
        Ok(Self(image::Transform::Resize { to, filter }))
    }

    #[staticmethod]
    fn center_crop(to: Pair<usize>) -> Self {
        Self(image::Transform::CenterCrop(size(to)))
    }

    #[staticmethod]
    fn random_crop(
        to: Pair<usize>,
        sides: [usize; 4],
        pad_if_needed: bool,
        fill: [f32; 3],
        padding_mode: &str,
    ) -> PyResult<Self> {
        let padding = Padding { sides, mode: border(padding_mode, fill)? };
        Ok(Self(image::Transform::RandomCrop { size: size(to), padding, pad_if_needed }))
    }

    #[staticmethod]
    fn random_resized_crop(
        to: Pair<usize>,
        scale: Pair<f64>,
        ratio: Pair<f64>,
        interpolation: &str,
        antialias: bool,
    ) -> PyResult<Self> {
        Ok(Self(image::Transform::RandomResizedCrop {
            size: size(to),
            scale: scale.0..=scale.1,
            ratio: ratio.0..=ratio.1,
            filter: filter(interpolation, antialias)?,
        }))
    }

    #[staticmethod]
    fn box_safe_crop(
        to: Pair<usize>,
        erosion: f64,
        interpolation: &str,
        antialias: bool,
    ) -> PyResult<Self> {
        let filter = filter(interpolation, antialias)?;
        Ok(Self(image::Transform::RandomSizedBBoxSafeCrop { size: size(to), erosion, filter }))
    }

    #[staticmethod]
    fn shortest_size(
        shorter: usize,
        longer: Option<usize>,
        interpolation: &str,
        antialias: bool,
    ) -> PyResult<Self> {
        let (to, filter) = (ResizeTo::Shortest(shorter, longer), filter(interpolation, antialias)?);
        Ok(Self(image::Transform::Resize { to, filter }))
    }

    #[staticmethod]
    fn scale_jitter(
        target: Pair<usize>,
        range: Pair<f64>,
        interpolation: &str,
        antialias: bool,
    ) -> PyResult<Self> {
        let (target, filter) = (size(target), filter(interpolation, antialias)?);
        Ok(Self(image::Transform::ScaleJitter { target, range: range.0..=range.1, filter }))
    }

    #[staticmethod]
    fn fixed_size_crop(to: Pair<usize>, fill: [f32; 3], padding_mode: &str) -> PyResult<Self> {
        Ok(Self(image::Transform::FixedSizeCrop {
            size: size(to),
            mode: border(padding_mode, fill)?,
        }))
    }

    #[staticmethod]
    fn pad(sides: [usize; 4], fill: [f32; 3], padding_mode: &str) -> PyResult<Self> {
        Ok(Self(image::Transform::Pad(Padding { sides, mode: border(padding_mode, fill)? })))
    }

    #[staticmethod]
    fn zoom_out(range: Pair<f64>, fill: [f32; 3]) -> Self {
        Self(image::Transform::ZoomOut {
            range: range.0..=range.1,
            mode: PaddingMode::Constant(fill),
        })
    }

    #[staticmethod]
    fn iou_crop(scale: Pair<f64>, ratio: Pair<f64>, overlaps: Vec<f64>, trials: usize) -> Self {
        let (scale, ratio) = (scale.0..=scale.1, ratio.0..=ratio.1);
        Self(image::Transform::RandomIoUCrop(IouCrop { scale, ratio, overlaps, trials }))
    }

    /// `amounts` is a range as a tuple, or a list of values.
    #[staticmethod]
    #[pyo3(signature = (name, amounts, *, kernel=(1, 1), interpolation="nearest", fill=[0; 3]))]
    fn effect(
        name: &str,
        amounts: Bound<PyAny>,
        kernel: Pair<usize>,
        interpolation: &str,
        fill: [u8; 3],
    ) -> PyResult<Self> {
        let (filter, axis) = (filter(interpolation, false)?, usize::from(name.ends_with("_y")));
        let warp = |warp| Effect::Warp(warp, filter, fill);
        let effect = match name {
            "brightness" => Effect::Brightness,
            "contrast" => Effect::Contrast,
            "saturation" => Effect::Saturation,
            "sharpness" => Effect::Sharpness,
            "hue" => Effect::Hue,
            "solarize" => Effect::Solarize,
            "brighten_dark" => Effect::BrightenDark,
            "posterize" => Effect::Posterize,
            "autocontrast" => Effect::AutoContrast,
            "equalize" => Effect::Equalize,
            "permute" => Effect::Permute,
            "blur" => Effect::Blur(size(kernel)),
            "rotate" => warp(Warp::Rotate),
            "shear_x" | "shear_y" => warp(Warp::Shear(axis)),
            "shift_x" | "shift_y" => warp(Warp::Shift(axis)),
            "shift_share_x" | "shift_share_y" => warp(Warp::ShiftShare(axis, true)),
            "slide_x" | "slide_y" => warp(Warp::ShiftShare(axis, false)),
            _ => return unknown("the effect", "one of Forebay's", name),
        };
        let amounts = match amounts.extract::<Pair<f64>>() {
            Ok((low, high)) => Amounts::Between(low, high),
            Err(_) => Amounts::Among(amounts.extract()?),
        };
        Ok(Self(image::Transform::Effect(effect, amounts)))
    }

    #[staticmethod]
    fn sanitize_boxes(side: f32, area: f32, visibility: f32) -> Self {
        Self(image::Transform::SanitizeBoundingBoxes(BoxLimits { side, area, visibility }))
    }

    #[staticmethod]
    fn random_horizontal_flip(probability: f64) -> Self {
        Self(image::Transform::RandomHorizontalFlip { probability })
    }

    #[staticmethod]
    fn random_vertical_flip(probability: f64) -> Self {
        Self(image::Transform::RandomVerticalFlip { probability })
    }

    #[staticmethod]
    fn to_dtype(name: &str, scale: bool) -> PyResult<Self> {
        Ok(Self(image::Transform::ToDtype { dtype: dtype(name)?, scale }))
    }

    #[staticmethod]
    fn normalize(mean: [f64; 3], std: [f64; 3]) -> Self {
        Self(image::Transform::Normalize { mean, std })
    }

    #[staticmethod]
    fn random_erasing(
        probability: f64,
        scale: Pair<f64>,
        ratio: Pair<f64>,
        value: Option<[f32; 3]>,
    ) -> Self {
        Self(image::Transform::RandomErasing {
            probability,
            scale: scale.0..=scale.1,
            ratio: ratio.0..=ratio.1,
            value: value.map_or(Erasure::Noise, Erasure::Constant),
        })
    }
}

#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Mix(pub image::Mix);

#[pymethods]
impl Mix {
    #[new]
    fn new(alpha: f64, cuts: bool) -> Self {
        Self(if cuts { image::Mix::Cut(alpha) } else { image::Mix::Up(alpha) })
    }
}

/// Each channel's scale and bias, and the type, with which bytes become what `steps` would give.
#[pyfunction]
pub(crate) fn affine(steps: Vec<PyRef<Transform>>) -> PyResult<([Pair<f32>; 3], String)> {
    let steps: Vec<_> = steps.iter().map(|step| step.0.clone()).collect();
    let (channels, dtype) = image::Pass::affine(&steps).map_err(crate::errors::invalid)?;
    Ok((channels, format!("{dtype:?}").to_lowercase()))
}

fn size((height, width): Pair<usize>) -> Size {
    Size { width, height }
}

fn border(name: &str, fill: [f32; 3]) -> PyResult<PaddingMode> {
    match name {
        "constant" => Ok(PaddingMode::Constant(fill)),
        "edge" => Ok(PaddingMode::Edge),
        "reflect" => Ok(PaddingMode::Reflect),
        "symmetric" => Ok(PaddingMode::Symmetric),
        _ => unknown("padding_mode", "constant, edge, reflect or symmetric", name),
    }
}

fn filter(name: &str, antialias: bool) -> PyResult<Filter> {
    match name {
        "nearest" | "nearest-exact" => Ok(Filter::Nearest),
        "bilinear" => Ok(Filter::Bilinear { antialias }),
        "bicubic" => Ok(Filter::Bicubic { antialias }),
        _ => unknown("interpolation", "bilinear, bicubic or nearest", name),
    }
}

pub(crate) fn dtype(name: &str) -> PyResult<Dtype> {
    match name {
        "uint8" => Ok(Dtype::Uint8),
        "float32" => Ok(Dtype::Float32),
        "float16" => Ok(Dtype::Float16),
        "bfloat16" => Ok(Dtype::Bfloat16),
        _ => unknown("dtype", "uint8, float32, float16 or bfloat16", name),
    }
}

fn unknown<T>(argument: &str, choices: &str, given: &str) -> PyResult<T> {
    Err(PyValueError::new_err(format!("{argument} must be {choices}, not {given:?}")))
}
