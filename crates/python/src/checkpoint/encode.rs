//! Pickles plain values and tensors itself, and asks Python about anything else.

use std::collections::HashMap;

use forebay_checkpoint::View;
use forebay_checkpoint::pickle::{Container, Pickler};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::DEEPEST;
use super::torch::{Memory, Torch, is_on_cpu};

/// A storage that some tensor of the state views.
pub(super) struct Live {
    pub storage: Py<PyAny>,
    /// None on an accelerator.
    pub memory: Option<Memory>,
    /// Whether all its views are among those that the optimizer's step guards.
    pub is_late: bool,
}

pub(super) struct Encoder<'py> {
    pub pickler: Pickler,
    pub storages: Vec<Live>,
    /// The keys that lead to the value that has failed, the innermost first.
    pub trail: Vec<Bound<'py, PyAny>>,
    numbers: HashMap<usize, usize>,
    torch: &'static Torch,
    ordered_dict: Bound<'py, PyAny>,
    /// Gives a pickle of a value, or a list of the one value that stands in for it.
    other: Bound<'py, PyAny>,
    /// Holds the addresses of the tensors that are late.
    late: Option<Bound<'py, PyAny>>,
}

impl<'py> Encoder<'py> {
    pub fn new(other: Bound<'py, PyAny>, late: Option<Bound<'py, PyAny>>) -> PyResult<Self> {
        Ok(Self {
            pickler: Pickler::default(),
            storages: Vec::new(),
            trail: Vec::new(),
            numbers: HashMap::new(),
            torch: Torch::get(other.py())?,
            ordered_dict: other.py().import("collections")?.getattr("OrderedDict")?,
            other,
            late,
        })
    }

    pub fn value(&mut self, value: &Bound<'py, PyAny>, depth: usize) -> PyResult<()> {
        if depth > DEEPEST {
            return Err(PyValueError::new_err("it holds itself, or is nested too deeply"));
        } else if let Some(view) = self.torch.view(value)? {
            return self.tensor(value, view);
        } else if let Ok(text) = value.cast_exact::<PyString>()
            && let Ok(text) = text.to_str()
            && u32::try_from(text.len()).is_ok()
        {
            self.pickler.text(text);
        } else if value.is_exact_instance_of::<PyInt>()
            && let Ok(number) = value.extract()
        {
            self.pickler.int(number);
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            self.pickler.float(number.value());
        } else if let Ok(truth) = value.cast_exact::<PyBool>() {
            self.pickler.bool(truth.is_true());
        } else if value.is_none() {
            self.pickler.none();
        } else if value.is_exact_instance_of::<PyList>() {
            self.sequence(Container::List, value, depth)?;
        } else if value.is_exact_instance_of::<PyTuple>() {
            self.sequence(Container::Tuple, value, depth)?;
        } else if value.is_exact_instance_of::<PyDict>() {
            self.mapping(Container::Dict, value, depth)?;
        } else if value.get_type().is(&self.ordered_dict) {
            self.mapping(Container::OrderedDict, value, depth)?;
            let attributes = value.getattr(intern!(value.py(), "__dict__"))?;
            if attributes.is_truthy()? {
                self.mapping(Container::Dict, &attributes, depth)?;
                self.pickler.set_attributes();
            }
        } else {
            let answer = self.other.call1((value,))?;
            match answer.cast::<PyBytes>() {
                Ok(pickle) => self.pickler.embed(pickle.as_bytes()),
                Err(_) => self.value(&answer.get_item(0)?, depth + 1)?,
            }
        }
        Ok(())
    }

    fn sequence(
        &mut self,
        kind: Container,
        value: &Bound<'py, PyAny>,
        depth: usize,
    ) -> PyResult<()> {
        self.pickler.open(kind);
        for (place, item) in value.try_iter()?.enumerate() {
            let key = || PyInt::new(value.py(), place).into_any();
            self.value(&item?, depth + 1).inspect_err(|_| self.trail.push(key()))?;
        }
        self.pickler.close(kind);
        Ok(())
    }

    fn mapping(
        &mut self,
        kind: Container,
        value: &Bound<'py, PyAny>,
        depth: usize,
    ) -> PyResult<()> {
        self.pickler.open(kind);
        for pair in value.call_method0(intern!(value.py(), "items"))?.try_iter()? {
            let (key, item): (Bound<PyAny>, Bound<PyAny>) = pair?.extract()?;
            let both = self.value(&key, depth + 1).and_then(|()| self.value(&item, depth + 1));
            both.inspect_err(|_| self.trail.push(key))?;
        }
        self.pickler.close(kind);
        Ok(())
    }

    fn tensor(
        &mut self,
        tensor: &Bound<'py, PyAny>,
        mut view: View<Bound<'py, PyAny>>,
    ) -> PyResult<()> {
        let (py, extent) = (tensor.py(), view.extent().unwrap_or_default());
        let new = self.storages.len();
        // An empty view of a large storage needs none of it.
        let number = match extent.is_empty() {
            true => new,
            false => *self
                .numbers
                .entry(view.storage.getattr(intern!(py, "_cdata"))?.extract()?)
                .or_insert(new),
        };
        if extent.is_empty() {
            view.offset = 0;
        }
        let memory = Memory::of(&view.storage)?;
        let is_late = match &self.late {
            Some(late) => late.contains(memory.address + extent.start)?,
            None => false,
        };
        let memory = memory.part(0..extent.end)?;
        if number == new {
            let storage = view.storage.clone().unbind();
            self.storages.push(Live {
                storage,
                memory: is_on_cpu(tensor).then_some(memory),
                is_late,
            });
        } else {
            let live = &mut self.storages[number];
            live.is_late &= is_late;
            live.memory.iter_mut().for_each(|known| known.len = known.len.max(memory.len));
        }
        self.pickler.tensor(view.with_storage(number));
        Ok(())
    }
}
