//! `forebay._native`: the private module under the Python package, which checks the arguments.

mod arrays;
mod callback;
mod dataset;
mod errors;
mod loader;
mod transform;

use std::ffi::OsString;
use std::time::Duration;

use pyo3::prelude::*;

/// How long a wait goes without looking for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

#[pyfunction]
fn run_command(py: Python, arguments: Vec<OsString>, python: OsString) -> u8 {
    py.detach(|| forebay_cli::run(arguments, &python))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        callback::{forget_callbacks, sample_seed, stop_callbacks},
        dataset::Dataset,
        errors::{DatasetError, ForebayError, SampleError},
        loader::{Epoch, Loader},
        run_command,
        transform::Transform,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
