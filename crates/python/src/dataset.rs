//! The native half of `forebay.Dataset`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};

use arrow_array::RecordBatchIterator;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::{SIGNAL_INTERVAL, errors};

#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Dataset(pub forebay_dataset::Dataset);

#[pymethods]
impl Dataset {
    /// Lists on another thread, so that Ctrl-C works even on a file system that hangs.
    #[new]
    fn open(py: Python, source: PathBuf, classes: Option<Vec<String>>) -> PyResult<Self> {
        let interrupt = Arc::new(AtomicBool::new(false));
        let ((sender, mut receiver), flag) = (channel(), interrupt.clone());
        let list =
            move || sender.send(forebay_dataset::Dataset::open(&source, classes, &flag)).is_ok();
        std::thread::Builder::new().spawn(list)?;
        loop {
            let receiver = &mut receiver;
            match py.detach(move || receiver.recv_timeout(SIGNAL_INTERVAL)) {
                Ok(dataset) => return dataset.map(Self).map_err(errors::from_dataset),
                Err(RecvTimeoutError::Timeout) => {
                    py.check_signals().inspect_err(|_| interrupt.store(true, Ordering::Relaxed))?;
                }
                Err(RecvTimeoutError::Disconnected) => panic!("the listing thread has panicked"),
            }
        }
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    #[getter]
    fn root(&self) -> &Path {
        self.0.root()
    }

    #[getter]
    fn classes(&self) -> &[String] {
        self.0.classes()
    }

    #[getter]
    fn warnings(&self) -> &[String] {
        self.0.warnings()
    }

    fn select(&self, rows: PyReadonlyArray1<i64>) -> PyResult<Self> {
        self.0.select(rows.as_slice()?).map(Self).map_err(errors::from_dataset)
    }

    fn random_split(&self, py: Python, lengths: Vec<usize>, seed: u64) -> Vec<Self> {
        py.detach(|| self.0.random_split(&lengths, seed)).into_iter().map(Self).collect()
    }

    /// Arrow's PyCapsule interface, which lets a producer ignore the requested schema.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let table = self.0.table();
        let reader = RecordBatchIterator::new([Ok(table.clone())], table.schema());
        PyCapsule::new_with_value(
            py,
            FFI_ArrowArrayStream::new(Box::new(reader)),
            c"arrow_array_stream",
        )
    }
}
