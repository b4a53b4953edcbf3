//! Builds the values of a plain pickle, and calls nothing but what it is handed.

use std::collections::{HashMap, HashSet};

use forebay_checkpoint::View;
use forebay_checkpoint::pickle::{Document, Id, Node, ORDERED_DICT};
use pyo3::exceptions::PyNotImplementedError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList, PyTuple};
use pyo3::{IntoPyObjectExt, intern};

use super::DEEPEST;
use super::torch::Torch;

#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Pickle(Document);

/// A tensor that has not been read yet.
#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct StoredTensor {
    /// Its place among the pickle's tensors.
    #[pyo3(get)]
    number: usize,
    view: View<String>,
}

#[pymethods]
impl Pickle {
    /// None if it is beyond this parser.
    #[staticmethod]
    fn parse(bytes: &[u8]) -> Option<Self> {
        Document::parse(bytes).map(Self)
    }

    fn tensors(&self) -> Vec<StoredTensor> {
        let views = self.0.tensors.iter().cloned().enumerate();
        views.map(|(number, view)| StoredTensor { number, view }).collect()
    }

    /// Puts `tensors` in the places of the stored ones. Raises NotImplementedError if the pickle
    /// needs more than `allowed`, which maps dotted names to functions.
    fn build<'py>(
        &self,
        tensors: Bound<'py, PyList>,
        allowed: Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyAny>> {
        Builder { document: &self.0, tensors, allowed, built: HashMap::new() }.value(self.0.root, 0)
    }

    /// Those pairs in which the record can be read straight into the live tensor. Each comes with
    /// the size of its record. No record and no byte is used twice.
    #[staticmethod]
    fn fitting<'py>(
        py: Python<'py>,
        pairs: Vec<(Bound<'py, StoredTensor>, Bound<'py, PyAny>, usize)>,
    ) -> PyResult<Vec<(Bound<'py, StoredTensor>, Bound<'py, PyAny>)>> {
        let (torch, mut found) = (Torch::get(py)?, Vec::new());
        for (stored, live, size) in pairs {
            let ours = &stored.get().view;
            if let Some((theirs, memory)) = torch.memory(&live)?
                && stored.get().fills(size)
                && (ours.dtype, &ours.shape, &ours.strides) == (theirs.dtype, &theirs.shape, &theirs.strides)
                // Other views of the record may have wider elements.
                && (theirs.offset * theirs.dtype.size).is_multiple_of(16)
            {
                found.push((memory, stored, live));
            }
        }
        found.sort_by_key(|it| it.0.address);
        let (mut end, mut records) = (0, HashSet::new());
        found.retain(|(memory, stored, _)| {
            let is_free =
                memory.address >= end && records.insert(stored.get().view.storage.clone());
            end = if is_free { memory.address + memory.len } else { end };
            is_free
        });
        Ok(found.into_iter().map(|(_, stored, live)| (stored, live)).collect())
    }
}

#[pymethods]
impl StoredTensor {
    #[getter]
    fn record(&self) -> String {
        format!("data/{}", self.view.storage)
    }

    #[getter]
    fn dtype(&self, py: Python) -> PyResult<Py<PyAny>> {
        let missing = || {
            PyNotImplementedError::new_err(format!("this torch has no {}", self.view.dtype.name))
        };
        Torch::get(py)?.dtype(py, self.view.dtype).ok_or_else(missing)
    }

    #[getter]
    fn offset(&self) -> usize {
        self.view.offset
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.view.shape)
    }

    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.view.strides)
    }

    #[getter]
    fn requires_grad(&self) -> bool {
        self.view.requires_grad
    }

    #[getter]
    fn is_parameter(&self) -> bool {
        self.view.is_parameter
    }

    /// Whether it has each byte of a record of this size once.
    fn fills(&self, size: usize) -> bool {
        size > 0 && self.view.extent() == Some(0..size) && self.view.is_dense()
    }

    fn lies_within(&self, size: usize) -> bool {
        self.view.extent().is_some_and(|extent| extent.end <= size)
    }
}

struct Builder<'a, 'py> {
    document: &'a Document,
    tensors: Bound<'py, PyList>,
    allowed: Bound<'py, PyDict>,
    /// So that what was one object is one again.
    built: HashMap<Id, Bound<'py, PyAny>>,
}

impl<'py> Builder<'_, 'py> {
    fn value(&mut self, id: Id, depth: usize) -> PyResult<Bound<'py, PyAny>> {
        let (py, document) = (self.tensors.py(), self.document);
        let beyond = || PyNotImplementedError::new_err("the pickle is not plain");
        match &document.nodes[id] {
            Node::None => return Ok(py.None().into_bound(py)),
            Node::Bool(truth) => return truth.into_bound_py_any(py),
            Node::Int(number) => return number.into_bound_py_any(py),
            Node::Float(number) => return number.into_bound_py_any(py),
            Node::Tensor(number) => return self.tensors.get_item(*number),
            _ if depth > DEEPEST => return Err(beyond()),
            _ if self.built.contains_key(&id) => return Ok(self.built[&id].clone()),
            _ => {}
        }
        let value = match &document.nodes[id] {
            Node::Text(_) => document.text(id).ok_or_else(beyond)?.into_bound_py_any(py)?,
            Node::LongInt(digits) => {
                let (digits, signed) =
                    (PyBytes::new(py, &document.bytes[digits.clone()]), PyDict::new(py));
                signed.set_item("signed", true)?;
                py.get_type::<PyInt>().call_method(
                    "from_bytes",
                    (digits, "little"),
                    Some(&signed),
                )?
            }
            Node::Tuple(items) => PyTuple::new(py, self.values(items, depth)?)?.into_any(),
            Node::List(items) => PyList::new(py, self.values(items, depth)?)?.into_any(),
            Node::Dict(items) => self.filled(PyDict::new(py).into_any(), items, depth)?,
            Node::Global(_) => {
                let (module, name) = document.global(id).ok_or_else(beyond)?;
                self.allowed.get_item(format!("{module}.{name}"))?.ok_or_else(beyond)?
            }
            Node::Call { function, arguments, items, attributes } => {
                let is_bare = items.is_empty() && attributes.is_none();
                if document.global(*function).is_none()
                    || !(is_bare || document.is_global(*function, ORDERED_DICT))
                {
                    return Err(beyond());
                }
                let arguments = self.value(*arguments, depth + 1)?.cast_into::<PyTuple>()?;
                let made = self.value(*function, depth + 1)?.call1(arguments)?;
                if let Some(attributes) = attributes {
                    let own = made.getattr(intern!(py, "__dict__"))?;
                    own.call_method1(
                        intern!(py, "update"),
                        (self.value(*attributes, depth + 1)?,),
                    )?;
                }
                self.filled(made, items, depth)?
            }
            _ => return Err(beyond()),
        };
        self.built.insert(id, value.clone());
        Ok(value)
    }

    fn values(&mut self, ids: &[Id], depth: usize) -> PyResult<Vec<Bound<'py, PyAny>>> {
        ids.iter().map(|&id| self.value(id, depth + 1)).collect()
    }

    fn filled(
        &mut self,
        mapping: Bound<'py, PyAny>,
        items: &[Id],
        depth: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        for &[key, item] in items.as_chunks().0 {
            mapping.set_item(self.value(key, depth + 1)?, self.value(item, depth + 1)?)?;
        }
        Ok(mapping)
    }
}
