//! Shows batch memory to NumPy without a copy.
#![allow(unsafe_code)]

use forebay_image::Dtype;
use forebay_loader::Stack;
use numpy::ndarray::{ArrayView4, Axis};
use numpy::{Element, PyArray};
use pyo3::prelude::*;

/// The base of an array, which keeps its memory out of the pool until the last view is gone.
#[pyclass(frozen, module = "forebay._native")]
struct BatchMemory {
    _stack: Stack,
}

/// An NCHW array, or CHW without `batched`. NumPy has no bfloat16, so that comes as uint16.
pub(crate) fn to_array(py: Python, stack: Stack, batched: bool) -> PyResult<Bound<PyAny>> {
    match stack.format().dtype {
        Dtype::Uint8 => lend::<u8>(py, stack, batched),
        Dtype::Float32 => lend::<f32>(py, stack, batched),
        Dtype::Bfloat16 => lend::<u16>(py, stack, batched),
        Dtype::Float16 => lend::<half::f16>(py, stack, batched),
    }
}

fn lend<T: Element>(py: Python, mut stack: Stack, batched: bool) -> PyResult<Bound<PyAny>> {
    let (count, format, start) = (stack.count(), stack.format(), stack.bytes_mut().as_mut_ptr());
    let (height, width) = (format.size.height, format.size.width);
    let owner = Bound::new(py, BatchMemory { _stack: stack })?.into_any();
    // SAFETY: the bytes are aligned values of `T` in this shape. They stay in place for as long as
    // the array holds `owner`, which never touches them.
    unsafe {
        let view = if format.channels_last {
            ArrayView4::<T>::from_shape_ptr([count, height, width, 3], start.cast())
                .permuted_axes([0, 3, 1, 2])
        } else {
            ArrayView4::<T>::from_shape_ptr([count, 3, height, width], start.cast())
        };
        Ok(match batched {
            true => PyArray::borrow_from_array(&view, owner).into_any(),
            false => {
                PyArray::borrow_from_array(&view.index_axis_move(Axis(0), 0), owner).into_any()
            }
        })
    }
}
