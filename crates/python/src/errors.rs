//! Gives each kind of error its Python exception.

use std::io;

use forebay_dataset::ReadError;
use forebay_store::Kind;
use pyo3::create_exception;
use pyo3::exceptions::{PyException, PyIndexError, PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;

create_exception!(forebay, ForebayError, PyException, "Something is wrong with the data.");
create_exception!(forebay, DatasetError, ForebayError, "The source is not a dataset.");
create_exception!(forebay, SampleError, ForebayError, "A sample cannot be loaded.");
create_exception!(forebay, StoreError, ForebayError, "A store has failed, retries included.");
create_exception!(forebay, CheckpointError, ForebayError, "A save or a restore has failed.");
create_exception!(forebay, DamagedCheckpointError, CheckpointError, "A save cannot be read.");
create_exception!(forebay, GoneError, CheckpointError, "A save went while it was being read.");

/// For an argument or a setting that is wrong.
pub(crate) fn invalid(error: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn from_store(error: forebay_store::Error) -> PyErr {
    let message = error.to_string();
    let kind = match error.kind {
        Kind::NotFound => io::ErrorKind::NotFound,
        Kind::Denied => io::ErrorKind::PermissionDenied,
        Kind::Local(kind) => kind,
        Kind::Invalid => return PyValueError::new_err(message),
        Kind::Changed | Kind::Unavailable | Kind::Stopped => return StoreError::new_err(message),
    };
    // Becomes FileNotFoundError, PermissionError and so on.
    io::Error::new(kind, message).into()
}

pub(crate) fn from_checkpoint(error: forebay_checkpoint::Error) -> PyErr {
    use forebay_checkpoint::Error::*;
    match error {
        Store(error) => from_store(error),
        Damaged(message) => DamagedCheckpointError::new_err(message),
        Gone(message) => GoneError::new_err(message),
        Failed(message) => CheckpointError::new_err(message),
    }
}

pub(crate) fn from_dataset(error: forebay_dataset::Error) -> PyErr {
    use forebay_dataset::Error::*;
    let message = error.to_string();
    match error {
        Store(error) => from_store(error),
        NoSuchRow { .. } => PyIndexError::new_err(message),
        Config(_) | Invalid(_) => PyValueError::new_err(message),
        NotADataset { .. } => DatasetError::new_err(message),
    }
}

pub(crate) fn from_loader(py: Python, error: forebay_loader::Error) -> PyErr {
    use forebay_loader::Error::*;
    let message = error.to_string();
    match error {
        Unreadable(ReadError::Store(error)) => from_store(error),
        Unreadable(ReadError::Dataset(error)) => from_dataset(error),
        Sample(_) | MostlyBad { .. } | Unreadable(ReadError::Sample(_)) => {
            SampleError::new_err(message)
        }
        Invalid(_) => PyValueError::new_err(message),
        Memory { .. } => PyMemoryError::new_err(message),
        Thread(_) => PyOSError::new_err(message),
        Callback { path, raised } => {
            let raised = *raised.downcast::<PyErr>().expect("our callbacks raise nothing else");
            // The user's own exception matters more than a failure to annotate it.
            let _ = raised.add_note(py, format!("raised while transforming {path}"));
            raised
        }
    }
}
