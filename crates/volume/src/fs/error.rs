//! The kernel gets a number, and the log the sentence.

use std::{fmt, io};

use forebay_store::Kind;
use fuser::Errno;

#[derive(Debug)]
pub(super) struct Failure {
    errno: Errno,
    /// None for what is an everyday answer.
    message: Option<String>,
}

pub(super) type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(errno: Errno, message: String) -> Self {
        Self { errno, message: Some(message) }
    }

    pub fn report(self) -> Errno {
        self.message.into_iter().for_each(crate::log);
        self.errno
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self { errno, message: None }
    }
}

impl From<forebay_store::Error> for Failure {
    fn from(error: forebay_store::Error) -> Self {
        let errno = match error.kind {
            Kind::NotFound | Kind::Changed => Errno::ESTALE,
            Kind::Denied => Errno::EACCES,
            Kind::Local(kind) => kind.into(),
            Kind::Unavailable | Kind::Invalid | Kind::Stopped => Errno::EIO,
        };
        Self::new(errno, error.to_string())
    }
}

/// Only stages are local files.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { message: Some(format!("cannot stage a file: {error}")), errno: error.into() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.message {
            Some(message) => f.write_str(message),
            None => io::Error::from_raw_os_error(self.errno.code()).fmt(f),
        }
    }
}
