//! What can go wrong, by what the caller does next.

use std::io;
use std::path::PathBuf;

use crate::Foreign;

/// A sample that cannot be read, decoded or transformed, though others may.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot load {}: {cause}", path.display())]
pub struct BadSample {
    /// Its row in the index.
    pub row: usize,
    /// Its file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: String,
}

/// Why a loader cannot be made, or an epoch cannot go on.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Sample(BadSample),
    #[error("stopping, as most samples are bad ({failed} of {tried}); the last: {last}")]
    MostlyBad { failed: usize, tried: usize, last: BadSample },
    /// The transforms or options are wrong.
    #[error("{0}")]
    Invalid(String),
    #[error("a callback failed on {}", path.display())]
    Callback { path: PathBuf, raised: Foreign },
    #[error("cannot allocate {bytes} bytes for {purpose}: {cause}")]
    Memory { bytes: usize, purpose: &'static str, cause: io::Error },
    #[error("cannot start a loader thread: {0}")]
    Thread(io::Error),
}
