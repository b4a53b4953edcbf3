//! The native half of `forebay.Loader`.

use std::num::NonZeroUsize;
use std::time::Duration;

use forebay_loader::{Batch, CacheMode, Next, Options, Step, Wanted};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::callback::PythonSteps;
use crate::dataset::Dataset;
use crate::errors;
use crate::fields::{Field, values};
use crate::split::Split;
use crate::transform::Transform;
use crate::wait::{SIGNAL_INTERVAL, interruptible};

#[pyclass(module = "forebay._native")]
pub(crate) struct Loader {
    loader: forebay_loader::Loader,
    dataset: forebay_dataset::Dataset,
    fields: Vec<Field>,
    fetched_before: u64,
}

#[pymethods]
impl Loader {
    #[new]
    #[pyo3(signature = (
        dataset, steps, fields, *, batch_size, shuffle, seed, drop_last, threads, prefetch,
        skip_bad_samples, fast_decode, decoded_cache, apply_exif, channels_last, local_ranks,
        masks, crowds, split,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python,
        dataset: &Dataset,
        steps: Vec<Bound<PyAny>>,
        fields: Vec<String>,
        batch_size: NonZeroUsize,
        shuffle: bool,
        seed: u64,
        drop_last: bool,
        threads: Option<NonZeroUsize>,
        prefetch: Option<NonZeroUsize>,
        skip_bad_samples: bool,
        fast_decode: bool,
        decoded_cache: Option<bool>,
        apply_exif: bool,
        channels_last: bool,
        local_ranks: NonZeroUsize,
        masks: bool,
        crowds: bool,
        split: &Split,
    ) -> PyResult<Self> {
        let mut wanted = Wanted { masks, crowds, ..Wanted::default() };
        let fields = fields.iter().map(|name| Field::new(name, &dataset.0, &mut wanted)).collect();
        let options = Options {
            batch_size,
            shuffle,
            seed,
            drop_last,
            split: split.0.clone(),
            threads,
            prefetch,
            skip_bad_samples,
            fast_decode,
            decoded_cache: match decoded_cache {
                None => CacheMode::Auto,
                Some(true) => CacheMode::On,
                Some(false) => CacheMode::Off,
            },
            apply_exif,
            channels_last,
            wanted,
            local_ranks,
        };
        let step = |step: Bound<PyAny>| match step.cast::<Transform>() {
            Ok(transform) => Step::Native(transform.get().0.clone()),
            Err(_) => Step::Call(Box::new(PythonSteps(step.unbind()))),
        };
        let (dataset, steps) = (dataset.0.clone(), steps.into_iter().map(step).collect());
        let (its_dataset, fetched_before) = (dataset.clone(), dataset.source().bytes_fetched());
        let loader = interruptible(py, move |stop| {
            forebay_loader::Loader::new(its_dataset, steps, options, stop)
        })?;
        Ok(Self {
            loader: loader.map_err(|error| errors::from_loader(py, error))?,
            dataset,
            fields,
            fetched_before,
        })
    }

    #[getter]
    fn field_kinds(&self) -> Vec<&'static str> {
        self.fields.iter().map(Field::kind).collect()
    }

    /// For the rest of an epoch: this rank's steps, the most of any rank, and the samples that do
    /// not go round.
    fn steps(&self, handed_out: u64) -> (usize, usize, u64) {
        let deal = self.loader.deal(handed_out);
        (deal.own_steps(), deal.steps(), deal.left_out())
    }

    fn start(&mut self, py: Python, epoch: u64, handed_out: u64) -> PyResult<Epoch> {
        let epoch =
            self.loader.start(epoch, handed_out).map_err(|error| errors::from_loader(py, error))?;
        Ok(Epoch { epoch, dataset: self.dataset.clone(), fields: self.fields.clone() })
    }

    fn take_cache_failure(&self) -> Option<String> {
        Some(self.dataset.source().cache()?.take_failure()?.to_string())
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (stats, cache, dict) = (self.loader.stats(), self.loader.cache(), PyDict::new(py));
        let counts = [
            ("samples", stats.samples),
            ("batches", stats.batches),
            ("skipped", stats.skipped),
            ("bytes_read", stats.bytes_read),
            ("bytes_fetched", self.dataset.source().bytes_fetched() - self.fetched_before),
            ("threads", self.loader.threads() as u64),
            ("cache_hits", stats.cache_hits),
            ("cache_bytes", cache.bytes as u64),
            ("cache_needed_bytes", cache.needed as u64),
            ("cache_allowed_bytes", cache.allowed as u64),
        ];
        let times = [
            ("storage_seconds", stats.storage_time),
            ("decode_seconds", stats.decode_time),
            ("transform_seconds", stats.transform_time),
            ("python_seconds", stats.callback_time),
            ("wait_seconds", stats.wait_time),
        ];
        counts.into_iter().try_for_each(|(name, count)| dict.set_item(name, count))?;
        times.into_iter().try_for_each(|(name, nanos)| dict.set_item(name, nanos as f64 / 1e9))?;
        dict.set_item("cache_enabled", cache.enabled)?;
        Ok(dict)
    }
}

/// A batch's values in the order of the fields, its length, the rows and messages of the samples
/// that were skipped, and how far the epoch has come.
type Delivery<'py> = (Vec<Bound<'py, PyAny>>, usize, Vec<(usize, String)>, u64);

#[pyclass(module = "forebay._native")]
pub(crate) struct Epoch {
    epoch: forebay_loader::Epoch,
    dataset: forebay_dataset::Dataset,
    fields: Vec<Field>,
}

#[pymethods]
impl Epoch {
    fn next<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Delivery<'py>>> {
        // A batch that is ready is not worth giving up the GIL for: getting it back can take 5 ms.
        let mut next = self.epoch.next(Duration::ZERO);
        loop {
            match next.map_err(|error| errors::from_loader(py, error))? {
                Next::Batch(batch) => return self.deliver(py, batch).map(Some),
                Next::End => return Ok(None),
                Next::Pending => py.check_signals()?,
            }
            next = py.detach(|| self.epoch.next(SIGNAL_INTERVAL));
        }
    }

    fn close(&mut self, py: Python) {
        py.detach(|| self.epoch.close());
    }
}

impl Epoch {
    fn deliver<'py>(&self, py: Python<'py>, batch: Batch) -> PyResult<Delivery<'py>> {
        let skipped = batch.skipped.iter().map(|bad| (bad.row, bad.to_string())).collect();
        let len = batch.rows.len();
        Ok((values(py, &self.fields, &self.dataset, batch)?, len, skipped, self.epoch.handed_out()))
    }
}

impl Drop for Epoch {
    fn drop(&mut self) {
        // Closing waits for callbacks, which need the GIL.
        Python::try_attach(|py| self.close(py));
    }
}
