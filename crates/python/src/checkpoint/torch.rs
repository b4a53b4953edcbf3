//! Looks at torch's tensors through their Python interface, so that one build serves every torch.
#![allow(unsafe_code)]

use forebay_checkpoint::{DTYPES, Dtype, View};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub(super) struct Torch {
    tensor: Py<PyAny>,
    parameter: Py<PyAny>,
    strided: Py<PyAny>,
    dtypes: Vec<(Py<PyAny>, &'static Dtype)>,
}

/// A range of a storage on the CPU, which it keeps alive.
pub(super) struct Memory {
    _owner: Py<PyAny>,
    pub address: usize,
    pub len: usize,
}

impl Torch {
    pub fn get(py: Python) -> PyResult<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let torch = py.import("torch")?;
            let dtype = |it: &'static Dtype| Some((torch.getattr(it.name).ok()?.unbind(), it));
            Ok(Self {
                tensor: torch.getattr("Tensor")?.unbind(),
                parameter: torch.getattr("nn")?.getattr("Parameter")?.unbind(),
                strided: torch.getattr("strided")?.unbind(),
                dtypes: DTYPES.iter().filter_map(dtype).collect(),
            })
        })
    }

    pub fn dtype(&self, py: Python, dtype: &Dtype) -> Option<Py<PyAny>> {
        self.dtypes.iter().find(|it| it.1 == dtype).map(|it| it.0.clone_ref(py))
    }

    /// None unless it is a tensor whose values are just the bytes of its storage.
    pub fn view<'py>(
        &self,
        value: &Bound<'py, PyAny>,
    ) -> PyResult<Option<View<Bound<'py, PyAny>>>> {
        let (py, class) = (value.py(), value.get_type());
        let is_parameter = class.is(&self.parameter);
        if !(is_parameter || class.is(&self.tensor)) {
            return Ok(None);
        }
        let dtype = value.getattr(intern!(py, "dtype"))?;
        let Some(&(_, dtype)) = self.dtypes.iter().find(|it| dtype.is(&it.0)) else {
            return Ok(None);
        };
        let is = |name| value.getattr(name)?.is_truthy();
        let says = |name| value.call_method0(name)?.is_truthy();
        let is_plain = value.getattr(intern!(py, "layout"))?.is(&self.strided)
            && (is(intern!(py, "is_cpu"))? || is(intern!(py, "is_cuda"))?)
            && !is(intern!(py, "is_nested"))?
            && !says(intern!(py, "is_neg"))?
            && !(dtype.name.starts_with("complex") && says(intern!(py, "is_conj"))?);
        if !is_plain {
            return Ok(None);
        }
        Ok(Some(View {
            storage: value.call_method0(intern!(py, "untyped_storage"))?,
            dtype,
            offset: value.call_method0(intern!(py, "storage_offset"))?.extract()?,
            shape: value.getattr(intern!(py, "shape"))?.extract()?,
            strides: value.call_method0(intern!(py, "stride"))?.extract()?,
            requires_grad: is(intern!(py, "requires_grad"))?,
            is_parameter,
        }))
    }

    /// The bytes from a tensor's first element to its last. None unless it is plain, and on the CPU.
    pub fn memory(&self, tensor: &Bound<PyAny>) -> PyResult<Option<(View<()>, Memory)>> {
        let Some(view) = self.view(tensor)?.filter(|_| is_on_cpu(tensor)) else { return Ok(None) };
        let extent = view.extent().unwrap_or_default();
        let memory = Memory::of(&view.storage)?.part(extent)?;
        Ok(Some((view.with_storage(()), memory)))
    }

    /// The same for a tensor that was made to be such.
    pub fn memory_of_own(&self, tensor: &Bound<PyAny>) -> PyResult<Memory> {
        let found = self.memory(tensor)?.map(|(_, memory)| memory);
        found.ok_or_else(|| PyValueError::new_err("expected a plain tensor on the CPU"))
    }
}

pub(super) fn is_on_cpu(tensor: &Bound<PyAny>) -> bool {
    tensor.getattr(intern!(tensor.py(), "is_cpu")).is_ok_and(|it| it.is_truthy().unwrap_or(false))
}

impl Memory {
    /// All of a storage that a plain tensor on the CPU has named.
    pub fn of(storage: &Bound<PyAny>) -> PyResult<Self> {
        let py = storage.py();
        Ok(Self {
            _owner: storage.clone().unbind(),
            address: storage.call_method0(intern!(py, "data_ptr"))?.extract()?,
            len: storage.call_method0(intern!(py, "nbytes"))?.extract()?,
        })
    }

    pub fn part(self, range: std::ops::Range<usize>) -> PyResult<Self> {
        if range.end > self.len || self.address == 0 && !range.is_empty() {
            return Err(PyValueError::new_err("a tensor's storage has been freed"));
        }
        Ok(Self { address: self.address + range.start, len: range.len(), ..self })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the storage lives as long as `self`. As with torch's own operations, the user must
        // not resize it meanwhile. A write to it only spoils a copy, which the checksum then shows.
        unsafe { std::slice::from_raw_parts(self.address.max(1) as _, self.len) }
    }

    /// None if two of them overlap.
    pub fn all_mut(all: &mut [Self]) -> Option<Vec<&mut [u8]>> {
        let mut ranges: Vec<_> =
            all.iter().filter(|it| it.len > 0).map(|it| (it.address, it.len)).collect();
        ranges.sort_unstable();
        let are_apart = ranges.array_windows().all(|[a, b]| a.0 + a.1 <= b.0);
        // SAFETY: as above, and no two overlap.
        let bytes = |it: &mut Self| unsafe {
            std::slice::from_raw_parts_mut(it.address.max(1) as _, it.len)
        };
        are_apart.then(|| all.iter_mut().map(bytes).collect())
    }
}
