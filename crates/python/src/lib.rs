//! `forebay._native`: the private module under the Python package, which checks the arguments.

mod arrays;
mod callback;
mod checkpoint;
mod course;
mod dataset;
mod errors;
mod fields;
mod loader;
mod pipeline;
mod tiers;
mod transform;
mod wait;

use std::ffi::OsString;

use pyo3::prelude::*;

#[pyfunction]
fn run_command(py: Python, arguments: Vec<OsString>, python: OsString) -> u8 {
    py.detach(|| forebay_cli::run(arguments, Some(&python)))
}

#[pyfunction]
fn mark_phase(name: &str, begins: bool) {
    #[cfg(target_os = "linux")]
    forebay_trace::mark_phase(name, begins);
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        callback::{forget_callbacks, sample_seed, set_sample_seed, stop_callbacks},
        checkpoint::{
            Archive, Pickle, Run, Snapshot, StoredTensor, Writer, fail_at_exit, is_inside,
        },
        course::{Course, Sampling, Steps},
        dataset::{Dataset, Table},
        errors::{
            CheckpointError, DamagedCheckpointError, DatasetError, ForebayError, GoneError,
            SampleError, StoreError,
        },
        loader::{Epoch, Loader},
        mark_phase, run_command,
        tiers::{own_cores, scratch_folder, write_beside_checkpoint},
        transform::{Mix, Transform, affine},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const PIECE: usize = forebay_checkpoint::PIECE;
}
