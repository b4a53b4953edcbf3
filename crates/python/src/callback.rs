//! Runs users' Python transforms on the loader's threads.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use forebay_image::{Dtype, Size};
use forebay_loader::{Callback, Foreign, Stack};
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

/// A `forebay._callables.PythonSteps`.
pub(crate) struct PythonSteps(pub Py<PyAny>);

impl PythonSteps {
    fn call<T>(
        &self,
        method: &str,
        image: Stack,
        seed: u64,
        convert: impl FnOnce(Bound<PyAny>) -> PyResult<T>,
    ) -> Result<T, Foreign> {
        CALLS_IN_PROGRESS.fetch_add(1, SeqCst);
        SEED.set(Some(seed));
        let result = if IS_EXITING.load(SeqCst) {
            Err(PyRuntimeError::new_err(
                "cannot run a Python transform: the interpreter is exiting",
            ))
        } else {
            Python::attach(|py| {
                convert(
                    self.0.bind(py).call_method1(method, (arrays::to_array(py, image, false)?,))?,
                )
            })
        };
        CALLS_IN_PROGRESS.fetch_sub(1, SeqCst);
        result.map_err(|error| Box::new(error) as Foreign)
    }
}

impl Callback for PythonSteps {
    fn map(&self, image: Stack, seed: u64) -> Result<(Stack, Dtype), Foreign> {
        self.call("map", image, seed, |returned| {
            let (planes, dtype): (Bound<PyAny>, String) = returned.extract()?;
            let dtype = transform::dtype(&dtype)?;
            let stack = match dtype {
                Dtype::Uint8 => interleave::<u8>(&planes, dtype)?,
                _ => interleave::<f32>(&planes, Dtype::Float32)?,
            };
            Ok((stack, dtype))
        })
    }

    fn finish(&self, image: Stack, seed: u64) -> Result<Foreign, Foreign> {
        self.call("finish", image, seed, |returned| Ok(Box::new(returned.unbind()) as Foreign))
    }
}

fn interleave<T: Element + bytemuck::Pod>(planes: &Bound<PyAny>, dtype: Dtype) -> PyResult<Stack> {
    let array = planes.cast::<PyArray3<T>>()?.try_readonly()?;
    let size = Size { width: array.shape()[2], height: array.shape()[1] };
    Stack::from_planes(array.as_slice()?, size, dtype)
        .map_err(|e| errors::from_loader(planes.py(), e))
}
