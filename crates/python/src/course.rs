//! Which samples a rank gets in which step.

use std::num::{NonZeroU64, NonZeroUsize};

use forebay_order::{Deal, EpochOrder, Split};
use numpy::PyReadonlyArray1;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The arguments are checked.
#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Sampling(forebay_order::Sampling);

#[pymethods]
impl Sampling {
    #[new]
    #[pyo3(signature = (samples, *, len, repeats, weights, parts, groups))]
    fn new(
        samples: u64,
        len: u64,
        repeats: NonZeroU64,
        weights: Option<PyReadonlyArray1<f64>>,
        parts: Option<Vec<(u64, f64)>>,
        groups: Option<&[u8]>,
    ) -> PyResult<Self> {
        let mut sampling = match (weights, parts) {
            (Some(weights), _) => forebay_order::Sampling::weighted(weights.as_slice()?),
            (_, Some(parts)) => forebay_order::Sampling::mixed(&parts),
            _ => forebay_order::Sampling::each(samples),
        };
        (sampling.len, sampling.repeats, sampling.groups) =
            (len, repeats.get(), groups.map(Into::into));
        Ok(Self(sampling))
    }
}

#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Course(pub forebay_order::Course);

#[pymethods]
impl Course {
    #[new]
    #[pyo3(signature = (sampling, *, shuffle, seed, batch_size, drop_last, rank, nodes, uneven))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        sampling: &Sampling,
        shuffle: bool,
        seed: u64,
        batch_size: NonZeroUsize,
        drop_last: bool,
        rank: usize,
        nodes: Vec<usize>,
        uneven: bool,
    ) -> PyResult<Self> {
        if nodes.iter().chain([&rank]).any(|&number| number >= nodes.len()) {
            return Err(PyValueError::new_err(
                "ranks and nodes must be numbered below the count of ranks",
            ));
        }
        let (sampling, split) = (sampling.0.clone(), Split { rank, nodes: nodes.into(), uneven });
        Ok(Self(forebay_order::Course { sampling, shuffle, seed, batch_size, drop_last, split }))
    }

    /// For the rest of an epoch: this rank's steps, and the samples that do not go round.
    fn steps(&self, handed_out: u64) -> (usize, u64) {
        let deal = self.0.deal(handed_out);
        (deal.own_steps(), deal.left_out())
    }

    fn rest(&self, py: Python, epoch: u64, handed_out: u64) -> Steps {
        let order = py.detach(|| self.0.order(epoch));
        Steps { course: self.0.clone(), order, deal: self.0.deal(handed_out) }
    }
}

/// This rank's steps in what is left of an epoch.
#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Steps {
    course: forebay_order::Course,
    order: EpochOrder,
    deal: Deal,
}

#[pymethods]
impl Steps {
    fn __len__(&self) -> usize {
        self.deal.own_steps()
    }

    /// Each sample of a step, and its seed.
    fn batch(&self, step: usize) -> Vec<(u64, u64)> {
        let batch = self.deal.batch(&self.order, step).into_iter();
        batch.map(|it| (it.sample, self.order.sample_seed(it.position))).collect()
    }

    /// The samples that all ranks together have had after so many steps.
    fn handed_out(&self, steps: usize) -> u64 {
        self.course.handed_out(&self.deal, steps)
    }
}
