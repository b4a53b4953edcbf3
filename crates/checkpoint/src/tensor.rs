//! A tensor, as a view of a storage.

use std::ops::Range;

/// A type of element.
#[derive(Debug, PartialEq)]
pub struct Dtype {
    /// Its name in torch.
    pub name: &'static str,
    /// Its bytes.
    pub size: usize,
    /// Only the older types have a class of storage.
    pub(crate) storage_class: Option<&'static str>,
    pub(crate) in_safetensors: Option<&'static str>,
}

const fn dtype(name: &'static str, size: usize, class: &'static str, safe: &'static str) -> Dtype {
    const fn given(text: &'static str) -> Option<&'static str> {
        if text.is_empty() { None } else { Some(text) }
    }
    Dtype { name, size, storage_class: given(class), in_safetensors: given(safe) }
}

/// Tensors of any other type are pickled by torch itself.
pub static DTYPES: [Dtype; 18] = [
    dtype("float32", 4, "FloatStorage", "F32"),
    dtype("bfloat16", 2, "BFloat16Storage", "BF16"),
    dtype("float16", 2, "HalfStorage", "F16"),
    dtype("float64", 8, "DoubleStorage", "F64"),
    dtype("int64", 8, "LongStorage", "I64"),
    dtype("int32", 4, "IntStorage", "I32"),
    dtype("int16", 2, "ShortStorage", "I16"),
    dtype("int8", 1, "CharStorage", "I8"),
    dtype("uint8", 1, "ByteStorage", "U8"),
    dtype("bool", 1, "BoolStorage", "BOOL"),
    dtype("complex64", 8, "ComplexFloatStorage", "C64"),
    dtype("complex128", 16, "ComplexDoubleStorage", ""),
    dtype("float8_e4m3fn", 1, "", "F8_E4M3"),
    dtype("float8_e5m2", 1, "", "F8_E5M2"),
    dtype("float8_e8m0fnu", 1, "", "F8_E8M0"),
    dtype("uint16", 2, "", "U16"),
    dtype("uint32", 4, "", "U32"),
    dtype("uint64", 8, "", "U64"),
];

/// A strided tensor. `S` names its storage.
#[derive(Clone, Debug, PartialEq)]
pub struct View<S> {
    /// Where its elements lie.
    pub storage: S,
    /// Their type.
    pub dtype: &'static Dtype,
    /// Of its first element, in elements.
    pub offset: usize,
    /// Its length along each axis.
    pub shape: Vec<usize>,
    /// Its step along each axis, in elements.
    pub strides: Vec<usize>,
    /// Whether autograd tracks it.
    pub requires_grad: bool,
    /// Whether it is a `torch.nn.Parameter`.
    pub is_parameter: bool,
}

impl<S> View<S> {
    /// The same view of a storage that is named otherwise.
    pub fn with_storage<T>(self, storage: T) -> View<T> {
        let Self { dtype, offset, shape, strides, requires_grad, is_parameter, .. } = self;
        View { storage, dtype, offset, shape, strides, requires_grad, is_parameter }
    }

    /// The bytes of the storage from its first element to its last. None if no storage is so large.
    pub fn extent(&self) -> Option<Range<usize>> {
        if self.shape.contains(&0) {
            return Some(0..0);
        }
        let mut axes = self.shape.iter().zip(&self.strides);
        let last = axes.try_fold(self.offset, |at, (len, step)| {
            at.checked_add((len - 1).checked_mul(*step)?)
        })?;
        let end = last.checked_add(1)?.checked_mul(self.dtype.size)?;
        Some(self.offset * self.dtype.size..end)
    }

    /// Whether its elements fill their extent, each once, in any order of the axes.
    pub fn is_dense(&self) -> bool {
        let mut axes: Vec<_> =
            self.strides.iter().zip(&self.shape).filter(|it| *it.1 > 1).collect();
        axes.sort_unstable();
        let grow = |size: usize, (&step, &len)| size.checked_mul(len).filter(|_| step == size);
        axes.into_iter().try_fold(1, grow).is_some()
    }
}
