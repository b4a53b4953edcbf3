//! The native half of `forebay.Loader`.

use std::num::NonZeroUsize;
use std::time::Duration;

use forebay_loader::{
    Batch, BatchCallback, CacheMode, Foreign, Next, Options, Pipeline, Sources, Wanted,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::course::Course;
use crate::dataset::Dataset;
use crate::fields::{self, Field, values};
use crate::wait::{SIGNAL_INTERVAL, interruptible};
use crate::{callback, errors, pipeline};

#[pyclass(module = "forebay._native")]
pub(crate) struct Loader {
    loader: forebay_loader::Loader,
    sources: Sources,
    fields: Vec<Field>,
    fetched_before: u64,
}

fn bytes_fetched(sources: &Sources) -> u64 {
    // Selections of one dataset share its count.
    let mut all: Vec<_> = sources.datasets().iter().map(|it| it.source()).collect();
    all.sort_by_key(|&it| std::ptr::from_ref(it));
    all.dedup_by_key(|it| std::ptr::from_ref(*it));
    all.iter().map(|it| it.bytes_fetched()).sum()
}

#[pymethods]
impl Loader {
    /// `tokenizer` is the number of a field, and what is called with it.
    #[new]
    #[pyo3(signature = (
        datasets, course, fields, *, is_mix, views, mixing, tokenizer, threads, prefetch,
        skip_bad_samples, fast_decode, decoded_cache, apply_exif, channels_last, local_ranks,
        masks, crowds,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python,
        datasets: Vec<PyRef<Dataset>>,
        course: &Course,
        fields: Vec<String>,
        is_mix: bool,
        views: Vec<Bound<PyAny>>,
        mixing: Option<(Bound<PyAny>, NonZeroUsize)>,
        tokenizer: Option<(usize, Py<PyAny>)>,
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
    ) -> PyResult<Self> {
        let sources = Sources::new(datasets.iter().map(|it| it.0.clone()).collect());
        let mut wanted = Wanted { masks, crowds, ..Wanted::default() };
        let field = |(number, name): (usize, &String)| {
            let is_text = tokenizer.as_ref().is_some_and(|it| it.0 == number);
            Field::new(name, sources.datasets(), is_mix, is_text, &mut wanted)
        };
        let fields: Vec<_> = fields.iter().enumerate().map(field).collect();
        let options = Options {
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
        let on_batch = |(number, tokenizer): (usize, Py<PyAny>)| -> BatchCallback {
            let (field, sources) = (fields[number].clone(), sources.clone());
            Box::new(move |batch| {
                callback::call(None, |py| {
                    let texts = field.value(py, sources.datasets(), batch)?;
                    Ok(Box::new(tokenizer.call_method1(py, "run", (texts,))?) as Foreign)
                })
            })
        };
        let pipeline = Pipeline {
            views: views.iter().map(pipeline::view).collect::<PyResult<_>>()?,
            mixing: match mixing {
                Some((tree, classes)) => Some((pipeline::mixing(&tree)?, classes.get())),
                None => None,
            },
            on_batch: tokenizer.map(on_batch),
        };
        let (its_sources, course, fetched_before) =
            (sources.clone(), course.0.clone(), bytes_fetched(&sources));
        let loader = interruptible(py, move |stop| {
            forebay_loader::Loader::new(its_sources, course, pipeline, options, stop)
        })?;
        let loader = loader.map_err(|error| errors::from_loader(py, error))?;
        Ok(Self { loader, sources, fields, fetched_before })
    }

    #[getter]
    fn field_kinds(&self) -> Vec<&'static str> {
        self.fields.iter().map(Field::kind).collect()
    }

    fn start(&mut self, py: Python, epoch: u64, handed_out: u64) -> PyResult<Epoch> {
        let epoch =
            self.loader.start(epoch, handed_out).map_err(|error| errors::from_loader(py, error))?;
        Ok(Epoch { epoch, sources: self.sources.clone(), fields: self.fields.clone() })
    }

    fn take_cache_failure(&self) -> Option<String> {
        self.sources
            .datasets()
            .iter()
            .find_map(|it| Some(it.source().cache()?.take_failure()?.to_string()))
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (stats, cache, dict) = (self.loader.stats(), self.loader.cache(), PyDict::new(py));
        let counts = [
            ("samples", stats.samples),
            ("batches", stats.batches),
            ("skipped", stats.skipped),
            ("bytes_read", stats.bytes_read),
            ("bytes_fetched", bytes_fetched(&self.sources) - self.fetched_before),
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

/// A batch's values in the order of the fields, what the tokenizer has returned, its length, the
/// messages for the samples that were skipped, and how far the epoch has come.
type Delivery<'py> = (Vec<Bound<'py, PyAny>>, Option<Bound<'py, PyAny>>, usize, Vec<String>, u64);

#[pyclass(module = "forebay._native")]
pub(crate) struct Epoch {
    epoch: forebay_loader::Epoch,
    sources: Sources,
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
    fn deliver<'py>(&self, py: Python<'py>, mut batch: Batch) -> PyResult<Delivery<'py>> {
        let skipped = batch.skipped.iter().map(ToString::to_string).collect();
        let (called, len) =
            (batch.called.take().map(|it| fields::object(py, it)), batch.origins.len());
        let values = values(py, &self.fields, self.sources.datasets(), batch)?;
        Ok((values, called, len, skipped, self.epoch.handed_out()))
    }
}

impl Drop for Epoch {
    fn drop(&mut self) {
        // Closing waits for callbacks, which need the GIL.
        Python::try_attach(|py| self.close(py));
    }
}
