//! Failures, by what the caller does next.

use std::io;
use std::path::Path;

/// A failed operation.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Storage has failed, and may work again.
    #[error(transparent)]
    Store(#[from] forebay_store::Error),
    /// This save cannot be read, but an earlier one may.
    #[error("{0}")]
    Damaged(String),
    /// The save was pruned or replaced while it was read, so there is a newer one.
    #[error("{0}")]
    Gone(String),
    /// Trying again will not help.
    #[error("{0}")]
    Failed(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Names the action and the file of a local failure.
pub(crate) trait Local<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Local<T> for io::Result<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| forebay_store::Error::local(action, path.display(), error).into())
    }
}

/// None for a file that is not there.
pub(crate) fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
