//! A store as a tree of folders, looked at one level and one page at a time.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use forebay_tiers::is_temporary;

use crate::error::Cause;
use crate::remote::RemotePages;
use crate::{Error, Kind, Location, Stop, Version};

/// As many entries as S3 sends at a time.
pub(crate) const PAGE: usize = 1000;

/// A file or a folder.
#[derive(Clone)]
pub struct Entry {
    /// Any text that the store holds, which need not be a possible name of a file.
    pub name: String,
    /// The size and the version of a file; none for a folder.
    pub file: Option<(u64, Version)>,
    /// When it was written, if the store says.
    pub modified: Option<SystemTime>,
}

/// A listing under way.
pub struct Pages {
    folder: Location,
    local: Option<fs::ReadDir>,
    remote: RemotePages,
}

impl Pages {
    /// The next entries, and whether they are the last. Local links are followed within `root`.
    pub fn next(&mut self, root: &Location, stop: &Stop) -> Result<(Vec<Entry>, bool), Error> {
        let page = match &self.folder {
            Location::Remote(bucket, path) => stop.block_on(bucket.page(path, &mut self.remote)),
            Location::Local(path) => {
                local_page(path, root.path(), &mut self.local).map_err(Cause::from)
            }
        };
        page.map_err(|cause| cause.of("list", &self.folder))
    }
}

fn local_page(
    folder: &Path,
    root: &Path,
    reader: &mut Option<fs::ReadDir>,
) -> io::Result<(Vec<Entry>, bool)> {
    let reader = match reader {
        Some(reader) => reader,
        None => reader.insert(fs::read_dir(folder)?),
    };
    let paths: Vec<PathBuf> =
        reader.take(PAGE).map(|it| Ok(it?.path())).collect::<io::Result<_>>()?;
    let entry = |path: &PathBuf| match local_entry(path, root) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        entry => entry.transpose(),
    };
    Ok((paths.iter().filter_map(entry).collect::<io::Result<_>>()?, paths.len() < PAGE))
}

fn local_entry(path: &Path, root: &Path) -> io::Result<Option<Entry>> {
    let mut metadata: Metadata = fs::symlink_metadata(path)?;
    // A link to a folder above would make the tree endless.
    if metadata.is_symlink()
        && let Ok(target) = path.canonicalize()
        && target.starts_with(root.canonicalize()?)
        && !path.with_file_name("").canonicalize()?.starts_with(target)
    {
        metadata = fs::metadata(path)?;
    }
    let name = path.file_name().and_then(|name| name.to_str()).filter(|name| !is_temporary(name));
    Ok(name.filter(|_| metadata.is_file() || metadata.is_dir()).map(|name| Entry {
        name: name.into(),
        file: metadata.is_file().then(|| (metadata.len(), Version::of_file(&metadata))),
        modified: metadata.modified().ok(),
    }))
}

impl Location {
    /// Asks for nothing yet.
    pub fn pages(&self) -> Pages {
        Pages { folder: self.clone(), local: None, remote: RemotePages::default() }
    }

    /// What lies here. Where a file and a folder have one name, it is the folder.
    pub fn entry(&self, root: &Self, stop: &Stop) -> Result<Option<Entry>, Error> {
        let found = match self {
            Self::Local(path) => local_entry(path, root.path()).map_err(Cause::from),
            Self::Remote(bucket, path) => stop.block_on(bucket.entry(path)),
        };
        match found {
            Err(Cause(Kind::NotFound, _)) => Ok(None),
            found => found.map_err(|cause| cause.of("open", self)),
        }
    }

    /// In a bucket, that is an empty object whose key ends with a slash.
    pub fn create_folder(&self, stop: &Stop) -> Result<(), Error> {
        let created = match self {
            Self::Local(path) => fs::create_dir_all(path).map_err(Cause::from),
            Self::Remote(bucket, path) => stop.block_on(bucket.create_folder(path)),
        };
        created.map_err(|cause| cause.of("create", self))
    }

    /// Never deletes what the folder holds.
    pub fn delete_folder(&self, stop: &Stop) -> Result<(), Error> {
        let deleted = match self {
            Self::Local(path) => fs::remove_dir(path).map_err(Cause::from),
            Self::Remote(bucket, path) => stop.block_on(bucket.delete(&format!("{path}/"))),
        };
        match deleted {
            Err(cause) if cause.0 != Kind::NotFound => Err(cause.of("delete", self)),
            _ => Ok(()),
        }
    }
}
