//! Checkpoints. Saves and candidates cross as JSON, since ranks pass them to each other as text.

mod archive;
mod decode;
mod encode;
mod exit;
mod run;
mod snapshot;
mod torch;
mod writer;

pub(crate) use archive::Archive;
pub(crate) use decode::{Pickle, StoredTensor};
pub(crate) use exit::fail_at_exit;
use pyo3::prelude::*;
pub(crate) use run::Run;
pub(crate) use snapshot::Snapshot;
pub(crate) use writer::Writer;

use crate::errors::invalid;

/// Far deeper than any state, and well within the stack.
const DEEPEST: usize = 200;

/// Whether a name is a relative path that stays below its folder.
#[pyfunction]
pub(crate) fn is_inside(name: &str) -> bool {
    forebay_checkpoint::is_inside(name)
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("every key is text")
}

fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> PyResult<T> {
    serde_json::from_str(text).map_err(invalid)
}
