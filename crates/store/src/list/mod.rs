//! What lies below a folder, and what named files are like now.

mod local;
mod pattern;
mod remote;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

pub use pattern::expand;
use rayon::prelude::*;

use crate::error::Cause;
use crate::{Error, Location, Object, Stop, Version, thread_pool};

/// A listed file.
#[derive(Clone, Hash)]
pub struct File {
    /// Its name in its folder.
    pub name: OsString,
    /// Its bytes.
    pub size: u64,
    /// Which content it has.
    pub version: Version,
}

/// A listed folder.
#[derive(Default, Hash)]
pub struct Folder {
    /// Below the root; empty for the root itself.
    pub path: PathBuf,
    /// Sorted by name.
    pub files: Vec<File>,
    /// Links to a folder above, which are not followed.
    pub circular_links: Vec<OsString>,
    /// Links that lead nowhere, unless their name is wanted: those are files that cannot be read.
    pub broken_links: Vec<OsString>,
}

/// Which names a listing looks at.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// Whether a folder is entered, and a file or link considered at all.
    pub entry: &'a (dyn Fn(&OsStr) -> bool + Sync),
    /// Whether a file is listed.
    pub file: &'a (dyn Fn(&OsStr) -> bool + Sync),
    /// How many levels of folders are entered, at least.
    pub depth: usize,
}

/// The folders below a root.
pub struct Listing {
    /// The folder that was listed.
    pub root: Location,
    /// Sorted by their first component, then as text. The root comes first.
    pub folders: Vec<Folder>,
}

impl Listing {
    /// Every file, with its folder.
    pub fn files(&self) -> impl Iterator<Item = (&Folder, &File)> + Clone {
        self.folders.iter().flat_map(|folder| folder.files.iter().map(move |file| (folder, file)))
    }

    /// A listed file as something to read.
    pub fn object(&self, (folder, file): (&Folder, &File)) -> Object {
        let location = self.root.join(folder.path.join(&file.name));
        Object { location, size: file.size, version: file.version.clone() }
    }
}

impl Location {
    /// Lists this folder, on many threads or connections.
    pub fn list(&self, wanted: Wanted, stop: &Stop) -> Result<Listing, Error> {
        let mut folders = match self {
            Self::Local(root) => local::Walk { root, wanted, stop }.run()?,
            Self::Remote(bucket, path) => stop
                .block_on(remote::list(bucket, path, wanted))
                .map_err(|it| it.of("list", self))?,
        };
        fn order(folder: &Folder) -> (Option<&OsStr>, &OsStr) {
            (folder.path.iter().next(), folder.path.as_os_str())
        }
        folders.sort_unstable_by(|a, b| order(a).cmp(&order(b)));
        Ok(Listing { root: self.clone(), folders })
    }

    /// The file that lies here now; none if there is none, or a folder.
    pub fn stat(&self, stop: &Stop) -> Result<Option<Object>, Error> {
        let found = match self {
            Self::Local(path) => local::stat(path),
            Self::Remote(_, path) if path.is_empty() => Ok(None),
            Self::Remote(bucket, path) => stop.block_on(bucket.stat(path)),
        };
        let found = found.map_err(|cause| cause.of("open", self))?;
        Ok(found.map(|(size, version)| Object { location: self.clone(), size, version }))
    }

    /// The file that must lie here.
    pub fn open(&self, stop: &Stop) -> Result<Object, Error> {
        self.stat(stop)?.ok_or_else(|| Cause::missing().of("open", self))
    }

    /// The size and version of each of these files; none for one that is missing.
    pub fn stat_all(files: &[Self], stop: &Stop) -> Result<Vec<Option<(u64, Version)>>, Error> {
        let Some(first) = files.first() else { return Ok(Vec::new()) };
        let stat = |file: &Self| match file {
            Self::Local(path) => {
                stop.check().and_then(|()| local::stat(path)).map_err(|it| it.of("open", file))
            }
            Self::Remote(..) => Ok(None),
        };
        let pool = thread_pool(0).map_err(|error| Error::local("open", first, error))?;
        let mut found =
            pool.install(|| files.par_iter().map(stat).collect::<Result<Vec<_>, _>>())?;
        if files.iter().any(Self::is_remote) {
            let all = stop.block_on(async { Ok(remote::stat_all(files, &mut found).await) });
            all.map_err(|cause| cause.of("open", first))??;
        }
        Ok(found)
    }
}
