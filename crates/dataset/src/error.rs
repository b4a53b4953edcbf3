//! What can go wrong with a dataset.

use std::fmt::Display;

/// Why a dataset cannot be opened, narrowed or saved.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Store(#[from] forebay_store::Error),
    #[error(transparent)]
    Config(#[from] forebay_tiers::ConfigError),
    #[error("cannot open {url} as a dataset: {cause}")]
    NotADataset { url: String, cause: String },
    #[error("cannot select row {row}: this dataset has no such row")]
    NoSuchRow { row: i64 },
    /// The call is wrong.
    #[error("{0}")]
    Invalid(String),
}

/// Why a format cannot make sense of its files.
#[derive(Debug)]
pub(crate) enum Fault {
    Store(forebay_store::Error),
    Bad(String),
}

pub(crate) type Outcome<T> = Result<T, Fault>;

/// Returns early with a [`Fault::Bad`].
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::error::Fault::Bad(format!($($message)*)))
    };
}
pub(crate) use refuse;

impl Fault {
    /// Says which file it is about.
    pub fn within(self, file: impl Display) -> Self {
        match self {
            Self::Bad(cause) => Self::Bad(format!("{file}: {cause}")),
            store => store,
        }
    }

    pub fn of(self, url: impl Display) -> Error {
        match self {
            Self::Store(error) => Error::Store(error),
            Self::Bad(cause) => Error::NotADataset { url: url.to_string(), cause },
        }
    }
}

impl From<forebay_store::Error> for Fault {
    fn from(error: forebay_store::Error) -> Self {
        Self::Store(error)
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        error.downcast().map_or_else(|error| Self::Bad(error.to_string()), Self::Store)
    }
}

macro_rules! bad_input {
    ($($error:ty),*) => {$(
        impl From<$error> for Fault {
            fn from(error: $error) -> Self {
                Self::Bad(error.to_string())
            }
        }
    )*};
}
bad_input!(arrow_schema::ArrowError, parquet::errors::ParquetError, serde_json::Error, csv::Error);
