//! The cache that all processes of a user share on one node.
//!
//! ```text
//! pieces/XX/KEY   a sparse copy of one version of an object
//! blobs/KEY       a whole file that we made, such as an index
//! holds/KEY       a blob that lists the objects which a running job uses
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

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub use blob::{Blob, BlobWriter, Hold};
use forebay_tiers::{Class, Config, Place};
pub use key::{Key, KeyHasher};
pub use lock::Turn;
pub use pieces::CELL;
pub(crate) use pieces::CachedObject;
pub use sweep::CacheStatus;

use crate::{Error, PerProcess};

/// Changes with the layout, so that two releases on one node leave each other's files alone.
const LAYOUT: &str = "1";

/// A handle on the node cache.
pub struct Cache {
    place: Place,
    root: PathBuf,
    lease: PerProcess<Mutex<ledger::Lease>>,
}

impl Cache {
    /// Opens the configured cache, and makes its directory.
    pub fn open(config: &Config) -> Result<Self, Error> {
        let place = config.place(Class::Cache);
        place
            .create()
            .map_err(|error| Error::local("use the cache in", place.path.display(), error))?;
        Ok(Self { root: place.path.join(LAYOUT), place, lease: PerProcess::new() })
    }

    /// Its directory.
    pub fn path(&self) -> &Path {
        &self.place.path
    }

    /// Runs `make`, again after creating `folder` if that is missing. Users delete caches at will.
    fn in_folder<T>(&self, folder: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match make() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.place.create()?;
                fs::create_dir_all(folder)?;
                make()
            }
            outcome => outcome,
        }
    }

    fn open_or_create(&self, path: &Path) -> io::Result<File> {
        let open =
            || OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path);
        self.in_folder(&path.with_file_name(""), open)
    }

    /// A new file in `folder`, which no sweep removes while it is open.
    fn held_file(&self, folder: &str) -> io::Result<tempfile::NamedTempFile> {
        let folder = self.root.join(folder);
        let file = self.in_folder(&folder, || tempfile::NamedTempFile::new_in(&folder))?;
        file.as_file().lock_shared()?;
        Ok(file)
    }
}
