//! Shows batch memory to NumPy without a copy.
#![allow(unsafe_code)]

use forebay_image::{Dtype, Format};
use forebay_loader::{Shape, Stack};
use numpy::ndarray::{ArrayViewD, Axis};
use numpy::{Element, PyArray};
use pyo3::prelude::*;

/// The base of an array, which keeps its memory out of the pool until the last view is gone.
#[pyclass(frozen, module = "forebay._native")]
struct BatchMemory {
    _stack: Stack,
}

/// An array with the samples along its first axis, or one sample without `batched`. Images are CHW.
/// NumPy has no bfloat16, so that comes as uint16.
pub(crate) fn to_array(py: Python, stack: Stack, batched: bool) -> PyResult<Bound<PyAny>> {
    match stack.shape() {
        Shape::Integers(_) => lend::<i64>(py, stack, batched),
        Shape::Image(format) => match format.dtype {
            Dtype::Uint8 => lend::<u8>(py, stack, batched),
            Dtype::Float32 => lend::<f32>(py, stack, batched),
            Dtype::Bfloat16 => lend::<u16>(py, stack, batched),
            Dtype::Float16 => lend::<half::f16>(py, stack, batched),
        },
    }
}

fn lend<T: Element>(py: Python, mut stack: Stack, batched: bool) -> PyResult<Bound<PyAny>> {
    let (count, shape, start) = (stack.count(), stack.shape(), stack.bytes_mut().as_mut_ptr());
    let owner = Bound::new(py, BatchMemory { _stack: stack })?.into_any();
    // SAFETY: the bytes are aligned values of `T` in this shape. They stay in place for as long as
    // the array holds `owner`, which never touches them.
    unsafe {
        let view = |sides: &[usize]| ArrayViewD::<T>::from_shape_ptr(sides, start.cast());
        let view = match shape {
            Shape::Integers(len) => view(&[count, len]),
            Shape::Image(Format { size, channels_last: true, .. }) => {
                view(&[count, size.height, size.width, 3]).permuted_axes(&[0, 3, 1, 2][..])
            }
            Shape::Image(Format { size, .. }) => view(&[count, 3, size.height, size.width]),
        };
        let view = if batched { view } else { view.index_axis_move(Axis(0), 0) };
        Ok(PyArray::borrow_from_array(&view, owner).into_any())
    }
}
