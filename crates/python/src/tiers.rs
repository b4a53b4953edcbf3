//! What the Python package needs of the machine: its cores, and places for a few files.

use std::path::PathBuf;

use forebay_tiers::{Class, Config};
use pyo3::prelude::*;

use crate::errors::invalid;

/// One rank's share of the cores.
#[pyfunction]
pub fn own_cores(local_ranks: usize) -> usize {
    forebay_tiers::own_cores(local_ranks)
}

/// The scratch tier, or the checkpoint tier if that cannot be used.
#[pyfunction]
pub fn scratch_folder() -> PyResult<PathBuf> {
    let config = Config::load().map_err(invalid)?;
    let folder = |class| {
        let place = config.place(class);
        place.create().map(|()| place.path)
    };
    Ok(folder(Class::Scratch).or_else(|_| folder(Class::Checkpoint))?)
}

#[pyfunction]
pub fn write_beside_checkpoint(path: PathBuf, content: &[u8]) -> PyResult<()> {
    let named = |error: std::io::Error| {
        std::io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
    };
    Ok(Class::Checkpoint.write(&path, content).map_err(named)?)
}
