//! What can go wrong, by what the caller does next.

use std::io;

use crate::Foreign;

/// A sample that cannot be read, decoded or transformed, though others may.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot load {path}: {cause}")]
pub struct BadSample {
    /// Its row in the index.
    pub row: usize,
    /// Its file, and its key if it shares that with others.
    pub path: String,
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
    /// It is never skipped: an outage must not pass for bad data.
    #[error(transparent)]
    Unreadable(#[from] forebay_dataset::ReadError),
    #[error("a callback failed on {path}")]
    Callback { path: String, raised: Foreign },
    #[error("cannot allocate {bytes} bytes for {purpose}: {cause}")]
    Memory { bytes: usize, purpose: &'static str, cause: io::Error },
    #[error("cannot start a loader thread: {0}")]
    Thread(io::Error),
}
