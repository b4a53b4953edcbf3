//! OpenDAL's errors as ours, without what may be secret.

use opendal::ErrorKind;

use crate::Kind;
use crate::error::Cause;

/// The error's message and its deepest cause. Its context is left out, as that holds signed URLs.
pub(super) fn explain(error: &opendal::Error) -> String {
    let causes = std::iter::successors(std::error::Error::source(error), |it| it.source());
    causes.last().map_or_else(|| error.message().chars().take(300).collect(), ToString::to_string)
}

impl From<opendal::Error> for Cause {
    fn from(error: opendal::Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::ConditionNotMatch | ErrorKind::RangeNotSatisfied => return Self::changed(),
            ErrorKind::NotFound => return Self::missing(),
            ErrorKind::ConfigInvalid if error.message().contains("NoSuchBucket") => {
                return Self::invalid("there is no such bucket");
            }
            ErrorKind::PermissionDenied => Kind::Denied,
            ErrorKind::ConfigInvalid | ErrorKind::Unsupported => Kind::Invalid,
            _ => Kind::Unavailable,
        };
        let cause = Some(explain(&error)).filter(|it| !it.is_empty());
        Self(kind, cause.unwrap_or("the server refused the request".into()))
    }
}
