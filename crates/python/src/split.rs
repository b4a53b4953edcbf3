//! How an epoch is shared between ranks.

use forebay_order::{Deal, EpochOrder};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Split(pub forebay_order::Split);

#[pymethods]
impl Split {
    #[new]
    fn new(rank: usize, nodes: Vec<usize>, uneven: bool) -> PyResult<Self> {
        if nodes.iter().chain([&rank]).any(|&number| number >= nodes.len()) {
            return Err(PyValueError::new_err(
                "ranks and nodes must be numbered below the count of ranks",
            ));
        }
        Ok(Self(forebay_order::Split { rank, nodes: nodes.into(), uneven }))
    }

    /// This rank's samples in the first and the last step, for timing epochs too long to store.
    fn first_and_last(&self, len: u64, batch_size: std::num::NonZeroUsize) -> Vec<Vec<u64>> {
        let (order, deal) = (
            EpochOrder::new(len, true, 0, 0),
            Deal::new(0..len, batch_size.get(), false, self.0.clone()),
        );
        let steps = deal.steps().checked_sub(1).into_iter().flat_map(|last| [0, last]);
        steps.map(|step| deal.batch(&order, step).iter().map(|it| it.sample).collect()).collect()
    }
}
