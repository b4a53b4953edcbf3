//! What checkpoints need of a store, with the same guarantees on a disk and in a bucket.

mod bucket;
mod folder;

use bytes::Bytes;
pub(crate) use folder::Folder;
use forebay_store::{Location, Stop, Version};
use forebay_tiers::{Class, System};

use crate::archive::Source;
use crate::error::Result;

/// Several times the manifest of a million ranks.
const LARGEST_SMALL_FILE: usize = 1 << 30;

/// A small file as it was read.
pub(crate) struct Seen {
    pub bytes: Bytes,
    pub version: Version,
}

/// The files below one location, by relative paths.
pub(crate) trait Storage: Sync {
    /// What messages call a path.
    fn url(&self, path: &str) -> String;
    /// How many requests are worth making at once.
    fn parallelism(&self) -> usize;
    /// The names in a folder, and whether each is a folder. Empty if there is no such folder.
    fn list(&self, folder: &str) -> Result<Vec<(String, bool)>>;
    /// Reads nothing yet.
    fn open(&self, path: &str) -> Result<Option<Source>>;
    /// Reads a small file.
    fn read(&self, path: &str) -> Result<Option<Seen>>;
    /// Atomic and durable.
    fn write(&self, path: &str, bytes: Bytes) -> Result<()>;
    /// The same, if the file is still as it was seen. Tells whether it was.
    fn write_if(&self, path: &str, bytes: Bytes, seen: Option<&Seen>) -> Result<bool>;
    /// Atomic and durable.
    fn copy(&self, from: &str, to: &str, size: u64) -> Result<()>;
    /// Durable, and only if the file is still as it was seen. Tells whether it was.
    fn remove_if(&self, path: &str, seen: &Seen) -> Result<bool>;
    /// A crash may undo it. A missing file is no error.
    fn remove(&self, path: &str) -> Result<()>;
    /// Only if it is empty.
    fn remove_folder(&self, path: &str);
}

pub(crate) fn at(location: &Location, stop: &Stop) -> Box<dyn Storage> {
    match location {
        Location::Local(root) => {
            Box::new(Folder { disk: &System(Class::Checkpoint), root: root.clone() })
        }
        Location::Remote(bucket, _) => Box::new(bucket::Prefix {
            bucket: bucket.clone(),
            root: location.clone(),
            stop: stop.clone(),
        }),
    }
}
