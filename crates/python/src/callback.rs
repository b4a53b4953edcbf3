//! Runs users' Python transforms on the loader's threads.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use forebay_image::{Dtype, Size};
use forebay_loader::{Callback, Called, Foreign, Stack};
use numpy::{Element, PyArray3, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::{arrays, errors, transform};

thread_local! {
    static SEED: Cell<Option<u64>> = const { Cell::new(None) };
}

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static CALLS_IN_PROGRESS: AtomicUsize = AtomicUsize::new(0);

/// The seed of the sample that the calling transform is working on.
#[pyfunction]
pub(crate) fn sample_seed() -> Option<u64> {
    SEED.get()
}

/// For threads of Python's own that load samples.
#[pyfunction]
pub(crate) fn set_sample_seed(seed: u64) {
    SEED.set(Some(seed));
}

/// Runs at exit. A thread that is inside torch while the interpreter shuts down aborts the process.
#[pyfunction]
pub(crate) fn stop_callbacks(py: Python) {
    IS_EXITING.store(true, SeqCst);
    let deadline = Instant::now() + Duration::from_secs(2);
    py.detach(|| {
        while CALLS_IN_PROGRESS.load(SeqCst) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

/// Runs in a forked child, which has none of the threads that were making calls.
#[pyfunction]
pub(crate) fn forget_callbacks() {
    CALLS_IN_PROGRESS.store(0, SeqCst);
}

/// Runs Python code on one of the loader's threads.
pub(crate) fn call<T>(
    seed: Option<u64>,
    work: impl FnOnce(Python) -> PyResult<T>,
) -> Result<T, Foreign> {
    CALLS_IN_PROGRESS.fetch_add(1, SeqCst);
    SEED.set(seed);
    let result = match IS_EXITING.load(SeqCst) {
        true => Err(PyRuntimeError::new_err(
            "cannot run a Python transform: the interpreter is exiting",
        )),
        false => Python::attach(work),
    };
    CALLS_IN_PROGRESS.fetch_sub(1, SeqCst);
    result.map_err(|error| Box::new(error) as Foreign)
}

/// A `forebay._callables.PythonSteps`.
pub(crate) struct PythonSteps(pub Py<PyAny>);

impl Callback for PythonSteps {
    fn call(&self, image: Stack, seed: u64, is_last: bool) -> Result<Called, Foreign> {
        call(Some(seed), |py| {
            let returned = self
                .0
                .bind(py)
                .call_method1("run", (arrays::to_array(py, image, false)?, is_last))?;
            let (value, dtype): (Bound<PyAny>, Option<String>) = returned.extract()?;
            Ok(match dtype.as_deref().map(transform::dtype).transpose()? {
                None => Called::Done(Box::new(value.unbind())),
                Some(Dtype::Uint8) => {
                    Called::Image(interleave::<u8>(&value, Dtype::Uint8)?, Dtype::Uint8)
                }
                Some(dtype) => Called::Image(interleave::<f32>(&value, Dtype::Float32)?, dtype),
            })
        })
    }
}

fn interleave<T: Element + bytemuck::Pod>(planes: &Bound<PyAny>, dtype: Dtype) -> PyResult<Stack> {
    let array = planes.cast::<PyArray3<T>>()?.try_readonly()?;
    let size = Size { width: array.shape()[2], height: array.shape()[1] };
    Stack::from_planes(array.as_slice()?, size, dtype)
        .map_err(|e| errors::from_loader(planes.py(), e))
}
