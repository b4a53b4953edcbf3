//! Builds native transforms from checked arguments. Sizes are (height, width), as in torchvision.

use forebay_image::{
    self as image, BoxLimits, Dtype, Erasure, Filter, Padding, PaddingMode, ResizeTo, Size,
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
        let mode = match padding_mode {
            "constant" => PaddingMode::Constant(fill),
            "edge" => PaddingMode::Edge,
            "reflect" => PaddingMode::Reflect,
            "symmetric" => PaddingMode::Symmetric,
            _ => {
                return unknown(
                    "padding_mode",
                    "constant, edge, reflect or symmetric",
                    padding_mode,
                );
            }
        };
        let padding = Padding { sides, mode };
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

/// Each channel's scale and bias, and the type, with which bytes become what `steps` would give.
#[pyfunction]
pub(crate) fn affine(steps: Vec<PyRef<Transform>>) -> PyResult<([Pair<f32>; 3], String)> {
    let steps: Vec<_> = steps.iter().map(|step| step.0.clone()).collect();
    let (channels, dtype) =
        image::Pass::affine(&steps).map_err(|error| PyValueError::new_err(error.to_string()))?;
    Ok((channels, format!("{dtype:?}").to_lowercase()))
}

fn size((height, width): Pair<usize>) -> Size {
    Size { width, height }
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
