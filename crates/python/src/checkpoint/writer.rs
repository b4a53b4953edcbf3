//! One rank's saves.

use std::sync::Mutex;

use forebay_checkpoint::{self as core, Error, Sealed};
use forebay_tiers::lock;
use pyo3::prelude::*;

use super::{Snapshot, from_json};
use crate::errors::from_checkpoint;

#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Writer(Mutex<Option<Open>>);

struct Open {
    core: core::Writer,
    /// Of the save under way.
    files: Vec<(String, Sealed)>,
}

impl Writer {
    pub(super) fn new(core: core::Writer) -> Self {
        Self(Mutex::new(Some(Open { core, files: Vec::new() })))
    }

    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Open) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let closed = || Error::Failed("the checkpoints are closed".into());
        py.detach(|| work(lock(&self.0).as_mut().ok_or_else(closed)?)).map_err(from_checkpoint)
    }
}

#[pymethods]
impl Writer {
    fn make_room(&self, py: Python) -> PyResult<bool> {
        self.with(py, |it| it.core.make_room())
    }

    /// Gives a snapshot of `size` bytes its buffer. False while it has to wait for one.
    fn place(&self, py: Python, snapshot: &Snapshot, size: usize) -> PyResult<bool> {
        let place = |buffer| lock(&snapshot.core).place(buffer);
        self.with(py, |it| Ok(it.core.reserve(size)?.map(place).is_some()))
    }

    /// Adds a snapshot that is placed and taken.
    fn add(&self, py: Python, name: String, snapshot: &Snapshot) -> PyResult<()> {
        self.with(py, |it| {
            let sealed = lock(&snapshot.core).seal().expect("it was planned and placed");
            it.files.push((name, sealed));
            Ok(())
        })
    }

    fn add_bytes(&self, py: Python, name: String, bytes: &[u8]) -> PyResult<bool> {
        self.with(py, |it| {
            let sealed =
                it.core.reserve(bytes.len())?.map(|buffer| Sealed::of_bytes(bytes, buffer));
            Ok(sealed.map(|sealed| it.files.push((name, sealed))).is_some())
        })
    }

    fn seal(&self, py: Python, save: &str, persist: bool) -> PyResult<()> {
        let save = from_json(save)?;
        self.with(py, |it| it.core.seal(save, std::mem::take(&mut it.files), persist))
    }

    fn abandon(&self, py: Python, save: &str, cause: String) -> PyResult<()> {
        let save = from_json(save)?;
        self.with(py, |it| {
            it.files.clear();
            it.core.abandon(save, cause)
        })
    }

    fn remove(&self, py: Python, save: &str) -> PyResult<()> {
        let save = from_json(save)?;
        self.with(py, |it| it.core.remove(save))
    }

    fn hurry(&self, py: Python) -> PyResult<()> {
        self.with(py, |it| it.core.hurry())
    }

    fn is_settled(&self, py: Python) -> PyResult<bool> {
        self.with(py, |it| it.core.is_settled())
    }

    fn is_deleted(&self, py: Python) -> PyResult<bool> {
        self.with(py, |it| Ok(it.core.is_deleted()))
    }

    fn check(&self, py: Python) -> PyResult<()> {
        self.with(py, |it| it.core.check())
    }

    fn warning(&self, py: Python) -> PyResult<Option<String>> {
        self.with(py, |it| Ok(it.core.warning()))
    }

    fn durable(&self, py: Python) -> PyResult<Option<String>> {
        self.with(py, |it| Ok(it.core.durable()))
    }

    /// Unless it `frees` the memory, that is left as if this process had died.
    fn close(&self, py: Python, frees: bool) {
        py.detach(|| lock(&self.0).take().filter(|_| frees).map(|it| it.core.close()));
    }
}
