//! A file of a save.

use std::sync::Arc;

use forebay_checkpoint::{self as core, Error};
use forebay_store::Stop;
use forebay_tiers::{Advice, HUGE_PAGE};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::torch::{Memory, Torch};
use crate::errors::from_checkpoint;
use crate::wait::interruptible;

#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Archive(pub(super) Arc<core::Archive>);

impl Archive {
    pub(super) fn new(core: core::Archive) -> Self {
        Self(Arc::new(core))
    }

    fn wait<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&core::Archive, &Stop) -> Result<T, Error> + Send + 'static,
    ) -> PyResult<T> {
        let archive = self.0.clone();
        interruptible(py, move |stop| work(&archive, stop))?.map_err(from_checkpoint)
    }
}

#[pymethods]
impl Archive {
    #[getter]
    fn url(&self) -> &str {
        &self.0.url
    }

    /// If not, it has been verified.
    #[getter]
    fn is_remote(&self) -> bool {
        self.0.is_remote()
    }

    fn size_of(&self, record: &str) -> Option<usize> {
        self.0.size_of(record)
    }

    fn record(&self, py: Python, name: String) -> PyResult<Vec<u8>> {
        self.wait(py, move |archive, stop| archive.record(&name, stop))
    }

    /// The same file, in memory and verified.
    fn fetched(&self, py: Python) -> PyResult<Self> {
        self.wait(py, |archive, stop| {
            let mut copy = archive.clone();
            copy.whole(stop)?;
            if archive.is_remote() {
                copy.verify(stop)?;
            }
            Ok(Self::new(copy))
        })
    }

    fn whole<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.wait(py, |archive, stop| archive.clone().whole(stop))?))
    }

    /// Reads each record into a dense tensor of its size, which may be one that is still untouched.
    fn read(&self, py: Python, wanted: Vec<(String, Bound<PyAny>, bool)>) -> PyResult<()> {
        let (torch, mut names, mut targets) = (Torch::get(py)?, Vec::new(), Vec::new());
        for (name, tensor, is_untouched) in wanted {
            let memory = torch.memory_of_own(&tensor)?;
            if is_untouched && memory.len >= HUGE_PAGE {
                // Small pages would take several times as long to get as to fill.
                let _ = Advice::HugePages.apply(memory.bytes());
            }
            names.push(name);
            targets.push(memory);
        }
        let read = self.wait(py, move |archive, stop| {
            let Some(targets) = Memory::all_mut(&mut targets) else { return Ok(false) };
            let wanted = names.iter().zip(targets).map(|(name, to)| (&**name, Some(to)));
            archive.read(wanted.collect(), stop).map(|()| true)
        });
        read?.then_some(()).ok_or_else(|| PyValueError::new_err("the tensors to fill overlap"))
    }
}
