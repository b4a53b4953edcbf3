//! The cache that all processes of a user share on one node.
//!
//! ```text
//! pieces/XX/KEY   a sparse copy of one version of an object
//! blobs/KEY       a whole file that we made, such as an index
//! holds/KEY       a blob that lists the objects which a running job uses
//! books           a link to the three below, if they lie in the metadata tier and not here
//! leases/*        the room that each running job has set aside
//! turns/KEY       a lock, and a note from whoever had it last
//! ledger          a lock, and an upper bound of the bytes in use
//! ```
//!
//! Nothing here is trusted until its checksum matches, so nothing needs to be synced, and a process
//! may be killed at any moment. Every failure of the cache, a full disk included, is only a miss.

mod blob;
mod key;
mod ledger;
mod lock;
mod mapped;
mod pieces;
mod sweep;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub use blob::{Blob, BlobWriter, Hold};
use forebay_tiers::{Class, Config, Existing, Place};
pub use key::{Key, KeyHasher};
pub use lock::Turn;
pub use pieces::CELL;
pub(crate) use pieces::CachedObject;
pub use sweep::CacheStatus;
use tempfile::NamedTempFile;

use crate::{Error, PerProcess};

/// Changes with the layout, so that two releases on one node leave each other's files alone.
const LAYOUT: &str = "1";

/// A handle on the node cache.
pub struct Cache {
    place: Place,
    root: PathBuf,
    /// Where the small files lie that are rewritten often, and their folder.
    books_place: Place,
    books: PathBuf,
    lease: PerProcess<Mutex<ledger::Lease>>,
}

impl Cache {
    /// Opens the configured cache, and makes its directory.
    pub fn open(config: &Config) -> Result<Self, Error> {
        let place = config.place(Class::Cache);
        place
            .create()
            .map_err(|error| Error::local("use the cache in", place.path.display(), error))?;
        let (root, metadata) = (place.path.join(LAYOUT), config.place(Class::Metadata));
        let (books, books_place) = if metadata.is_configured {
            metadata.create().map_err(|error| {
                Error::local("use the metadata tier in", metadata.path.display(), error)
            })?;
            let key = KeyHasher::of(root.as_os_str().as_encoded_bytes());
            (metadata.path.join(format!("caches/{key}")), metadata)
        } else {
            (root.clone(), place.clone())
        };
        Ok(Self { root, place, books_place, books, lease: PerProcess::new() })
    }

    /// Its directory.
    pub fn path(&self) -> &Path {
        &self.place.path
    }

    /// Why it has last failed to keep something, other than by being at its limit.
    pub fn take_failure(&self) -> Option<Error> {
        self.lease.lock().failure.take()
    }
}

/// A new file in `folder`, which no sweep removes while it is open.
fn held_file(place: &Place, folder: &Path) -> io::Result<NamedTempFile> {
    let file = tempfile::Builder::new().make_in(folder, |it| place.open(it, Existing::Refuse))?;
    file.as_file().lock_shared()?;
    Ok(file)
}
