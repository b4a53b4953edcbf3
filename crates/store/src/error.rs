//! Failures of storage, by what the caller does next.

use std::fmt::Display;
use std::io;

/// What kind of failure it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// There is no such object.
    NotFound,
    /// The object is no longer the version that was listed.
    Changed,
    /// A local file failed otherwise.
    Local(io::ErrorKind),
    /// The store refuses these credentials.
    Denied,
    /// The store failed, retries included.
    Unavailable,
    /// The URL or the configuration is wrong, or the store cannot do this.
    Invalid,
    /// The caller asked to stop.
    Stopped,
}

/// A failed operation. It never holds a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action} {url}: {cause}")]
pub struct Error {
    /// What kind of failure it is.
    pub kind: Kind,
    action: &'static str,
    url: String,
    /// Why, without the action and the URL.
    pub cause: String,
}

/// A failure whose action and URL the caller knows.
#[derive(Debug)]
pub(crate) struct Cause(pub Kind, pub String);

impl Cause {
    pub fn missing() -> Self {
        Self(Kind::NotFound, "there is no such file".into())
    }

    pub fn changed() -> Self {
        let cause = "it has changed since it was listed; open it again";
        Self(Kind::Changed, cause.into())
    }

    pub fn stopped() -> Self {
        Self(Kind::Stopped, "it was interrupted".into())
    }

    pub fn invalid(cause: impl Display) -> Self {
        Self(Kind::Invalid, cause.to_string())
    }

    pub fn of(self, action: &'static str, url: impl Display) -> Error {
        Error { kind: self.0, action, url: url.to_string(), cause: self.1 }
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => Kind::NotFound,
            other => Kind::Local(other),
        };
        Self(kind, error.to_string())
    }
}

impl Error {
    /// A failure of a local operation.
    pub fn local(action: &'static str, url: impl Display, error: io::Error) -> Self {
        Cause::from(error).of(action, url)
    }

    /// Whether it concerns this one object, so that others may still be read.
    pub fn is_of_one_object(&self) -> bool {
        matches!(self.kind, Kind::NotFound | Kind::Changed | Kind::Local(_))
    }
}
