//! The native half of `forebay.Dataset`.

use std::ffi::OsString;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{RecordBatch, RecordBatchIterator};
use forebay_dataset::Request;
use numpy::{AllowTypeChange, PyArrayLike1};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors;
use crate::wait::interruptible;

#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Dataset(pub forebay_dataset::Dataset);

#[pymethods]
impl Dataset {
    /// `cut` is JSON, for the format of tokens.
    #[new]
    fn open(
        py: Python,
        sources: Vec<OsString>,
        format: Option<&str>,
        annotations: Vec<OsString>,
        classes: Option<Vec<String>>,
        cache: Option<bool>,
        cut: Option<&str>,
    ) -> PyResult<Self> {
        let cut = cut.map(serde_json::from_str).transpose().map_err(errors::invalid)?;
        let format = format.map(str::parse).transpose().map_err(errors::invalid)?;
        let request =
            Request { sources, format, annotations, classes, cut, cache, in_order: false };
        let dataset =
            interruptible(py, move |stop| forebay_dataset::Dataset::open(&request, stop))?;
        dataset.map(Self).map_err(errors::from_dataset)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    #[getter]
    fn url(&self) -> &str {
        self.0.url()
    }

    #[getter]
    fn format(&self) -> &str {
        self.0.meta().format.name()
    }

    #[getter]
    fn classes(&self) -> &[String] {
        &self.0.meta().classes
    }

    #[getter]
    fn warnings(&self) -> &[String] {
        self.0.warnings()
    }

    #[getter]
    fn fields(&self) -> Vec<String> {
        self.0.fields()
    }

    #[getter]
    fn natural_fields(&self) -> &[String] {
        &self.0.meta().natural
    }

    #[getter]
    fn has_boxes(&self) -> bool {
        self.0.meta().has_boxes
    }

    /// The NumPy type and the shape of a sample's field `array`.
    #[getter]
    fn array_type(&self) -> Option<(&str, &[u64])> {
        self.0.meta().array.as_ref().map(|array| (&*array.dtype, &*array.shape))
    }

    /// The fields whose bytes lie in files.
    #[getter]
    fn stored_fields(&self) -> &[String] {
        &self.0.meta().stored
    }

    /// The tokens in a window.
    #[getter]
    fn window(&self) -> Option<u64> {
        self.0.meta().cut.map(|it| it.window)
    }

    fn fingerprint(&self, py: Python) -> String {
        format!("{:016x}", py.detach(|| self.0.fingerprint()))
    }

    fn has_gaps(&self, column: &str) -> bool {
        self.0.has_gaps(column)
    }

    fn table(&self, py: Python) -> Table {
        py.detach(|| {
            let parts = self.0.table();
            Table(if parts.is_empty() {
                vec![RecordBatch::new_empty(self.0.schema())]
            } else {
                parts
            })
        })
    }

    fn filter(&self, py: Python, condition: String) -> PyResult<Self> {
        let dataset = self.0.clone();
        interruptible(py, move |_| dataset.filter(&condition))?
            .map(Self)
            .map_err(errors::from_dataset)
    }

    fn select(&self, rows: PyArrayLike1<i64, AllowTypeChange>) -> PyResult<Self> {
        self.0.select(rows.as_slice()?).map(Self).map_err(errors::from_dataset)
    }

    fn random_split(&self, py: Python, lengths: Vec<usize>, seed: u64) -> Vec<Self> {
        py.detach(|| self.0.random_split(&lengths, seed)).into_iter().map(Self).collect()
    }

    fn save_index(&self, py: Python, url: OsString) -> PyResult<()> {
        let dataset = self.0.clone();
        interruptible(py, move |stop| dataset.save_index(&url, stop))?.map_err(errors::from_dataset)
    }
}

/// One or more parts of an Arrow table.
#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Table(pub Vec<RecordBatch>);

#[pymethods]
impl Table {
    /// Arrow's PyCapsule interface, which lets a producer ignore the requested schema.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let reader =
            RecordBatchIterator::new(self.0.clone().into_iter().map(Ok), self.0[0].schema());
        PyCapsule::new_with_value(
            py,
            FFI_ArrowArrayStream::new(Box::new(reader)),
            c"arrow_array_stream",
        )
    }
}
