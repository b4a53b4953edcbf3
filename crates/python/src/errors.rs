//! Gives each kind of error its Python exception.

use std::io;

use pyo3::create_exception;
use pyo3::exceptions::{PyException, PyIndexError, PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;

create_exception!(forebay, ForebayError, PyException, "Something is wrong with the data.");
create_exception!(forebay, DatasetError, ForebayError, "The source is not a dataset.");
create_exception!(forebay, SampleError, ForebayError, "A sample cannot be loaded.");

pub(crate) fn from_dataset(error: forebay_dataset::Error) -> PyErr {
    use forebay_dataset::Error::*;
    let message = error.to_string();
    match error {
        // Becomes FileNotFoundError, PermissionError and so on.
        List { cause, .. } => io::Error::new(cause.kind(), message).into(),
        NoSuchRow { .. } => PyIndexError::new_err(message),
        NotADataset { .. } | Interrupted => DatasetError::new_err(message),
    }
}

pub(crate) fn from_loader(py: Python, error: forebay_loader::Error) -> PyErr {
    use forebay_loader::Error::*;
    let message = error.to_string();
    match error {
        Sample(_) | MostlyBad { .. } => SampleError::new_err(message),
        Invalid(_) => PyValueError::new_err(message),
        Memory { .. } => PyMemoryError::new_err(message),
        Thread(_) => PyOSError::new_err(message),
        Callback { path, raised } => {
            let raised = *raised.downcast::<PyErr>().expect("our callbacks raise nothing else");
            // The user's own exception matters more than a failure to annotate it.
            let _ = raised.add_note(py, format!("raised while transforming {}", path.display()));
            raised
        }
    }
}
