//! A state on its way into the memory tier.

use std::sync::Mutex;

use forebay_checkpoint as core;
use forebay_tiers::lock;
use pyo3::prelude::*;

use super::encode::{Encoder, Live};
use super::torch::{Memory, Torch, is_on_cpu};

/// How many places of a storage a probe looks at, and how many bytes at each.
const PROBES: usize = 4;
const PROBE_BYTES: usize = 32;

#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Snapshot {
    pub(super) core: Mutex<core::Snapshot>,
    storages: Mutex<Vec<Live>>,
}

#[pymethods]
impl Snapshot {
    /// `other` adds to `whole` the keys and byte tensors of the storages that its pickles name. An
    /// exception gets the attribute `trail`, the keys that lead to its cause.
    #[new]
    fn new<'py>(
        value: Bound<'py, PyAny>,
        other: Bound<'py, PyAny>,
        whole: Bound<'py, PyAny>,
        late: Option<Bound<'py, PyAny>>,
        wants_digests: bool,
        threads: usize,
    ) -> PyResult<Self> {
        let mut encoder = Encoder::new(other, late)?;
        if let Err(error) = encoder.value(&value, 0) {
            encoder.trail.reverse();
            error.value(value.py()).setattr("trail", encoder.trail)?;
            return Err(error);
        }
        let (count, mut storages, mut sizes) =
            (encoder.storages.len(), encoder.storages, Vec::new());
        for (key, tensor) in whole.extract::<Vec<(String, Bound<PyAny>)>>()? {
            let storage = tensor.call_method0("untyped_storage")?;
            let memory = Memory::of(&storage)?;
            sizes.push((key, memory.len));
            let memory = is_on_cpu(&tensor).then_some(memory);
            storages.push(Live { storage: storage.unbind(), memory, is_late: false });
        }
        let core = core::Snapshot::new(encoder.pickler, count, sizes, wants_digests, threads);
        for (number, live) in storages.iter_mut().enumerate() {
            let range = core.wanted(number).unwrap_or_default();
            live.memory = live.memory.take().map(|memory| memory.part(range)).transpose()?;
        }
        Ok(Self { core: Mutex::new(core), storages: Mutex::new(storages) })
    }

    /// Takes the early or the late storages that lie on the CPU.
    fn take(&self, py: Python, late: bool) {
        py.detach(|| {
            let (mut core, storages) = (lock(&self.core), lock(&self.storages));
            let given = (storages.iter().enumerate())
                .filter(|(number, it)| it.is_late == late && core.wanted(*number).is_some())
                .filter_map(|(number, it)| Some((number, 0, it.memory.as_ref()?.bytes())));
            let given: Vec<_> = given.collect();
            core.take(&given);
        });
    }

    /// The number, the storage, and the start and end of the bytes, of each that is to be taken.
    fn wanted(
        &self,
        py: Python,
        late: bool,
        on_cpu: bool,
    ) -> Vec<(usize, Py<PyAny>, usize, usize)> {
        let (core, storages) = (lock(&self.core), lock(&self.storages));
        (storages.iter().enumerate())
            .filter(|(_, it)| it.is_late == late && it.memory.is_some() == on_cpu)
            .filter_map(|(number, it)| Some((number, it, core.wanted(number)?)))
            .map(|(number, it, range)| (number, it.storage.clone_ref(py), range.start, range.end))
            .collect()
    }

    /// Takes pieces from a tensor: each a storage's number, an offset in its wanted bytes, and a
    /// start and an end in the tensor.
    fn feed(&self, py: Python, tensor: Bound<PyAny>, pieces: Vec<[usize; 4]>) -> PyResult<()> {
        let memory = Torch::get(py)?.memory_of_own(&tensor)?;
        let piece = |[number, offset, start, end]: [usize; 4]| {
            (number, offset, &memory.bytes()[start..end])
        };
        let given: Vec<_> = pieces.into_iter().map(piece).collect();
        py.detach(|| lock(&self.core).take(&given));
        Ok(())
    }

    /// Takes a storage's wanted bytes from this copy of them from now on.
    fn replace(&self, py: Python, number: usize, copy: Bound<PyAny>) -> PyResult<()> {
        lock(&self.storages)[number].memory = Some(Torch::get(py)?.memory_of_own(&copy)?);
        Ok(())
    }

    /// For each late storage on the CPU, its address and a few of its bytes. They show most
    /// changes that torch does not count, such as those through `.data`.
    fn probe(&self) -> Vec<(usize, Vec<u8>)> {
        let probe = |memory: &Memory| {
            let last = memory.len.saturating_sub(PROBE_BYTES);
            let places = (0..PROBES).map(|place| &memory.bytes()[last * place / (PROBES - 1)..]);
            (memory.address, places.flat_map(|it| it.iter().take(PROBE_BYTES)).copied().collect())
        };
        let storages = lock(&self.storages);
        storages
            .iter()
            .filter(|it| it.is_late)
            .filter_map(|it| it.memory.as_ref())
            .map(probe)
            .collect()
    }

    fn digests(&self) -> Vec<u8> {
        lock(&self.core).digests()
    }

    fn borrow(&self, digests: &[u8]) {
        lock(&self.core).borrow(digests);
    }

    fn plan(&self) -> usize {
        lock(&self.core).plan()
    }
}
