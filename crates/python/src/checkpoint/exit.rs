//! Changes the exit code, which Python's own exit handlers cannot.
#![allow(unsafe_code)]

use pyo3::prelude::*;

/// Makes the process end with 1, once the interpreter has closed its files.
#[pyfunction]
pub(crate) fn fail_at_exit() {
    extern "C" fn fail() {
        std::process::exit(1);
    }
    // SAFETY: the caller holds the interpreter, and `fail` does not use it.
    unsafe { pyo3::ffi::Py_AtExit(Some(fail)) };
}
