//! Lists and sizes the files below a local folder, on many threads.

use std::ffi::OsString;
use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{File, Folder, Wanted};
use crate::error::Cause;
use crate::{Error, Stop, Version, thread_pool};

enum Entry {
    File(File),
    Folders(Vec<Folder>),
    CircularLink(OsString),
    BrokenLink(OsString),
}

pub(super) struct Walk<'a> {
    pub root: &'a Path,
    pub wanted: Wanted<'a>,
    pub stop: &'a Stop,
}

impl Walk<'_> {
    /// Every folder, the root included, in no particular order.
    pub fn run(&self) -> Result<Vec<Folder>, Error> {
        let failed = |cause| Error::local("list", self.root.display(), cause);
        let real_root = self.root.canonicalize().map_err(failed)?;
        thread_pool(0).map_err(failed)?.install(|| self.folder(PathBuf::new(), &[&real_root]))
    }

    /// `trail` holds the real paths of the folders that led here, this one last.
    fn folder(&self, path: PathBuf, trail: &[&Path]) -> Result<Vec<Folder>, Error> {
        let full_path = self.root.join(&path).components().collect::<PathBuf>();
        let mut entries: Vec<DirEntry> = fs::read_dir(&full_path)
            .and_then(Iterator::collect)
            .map_err(|cause| Error::local("list", full_path.display(), cause))?;
        // On a cold disk, inodes are read far faster in their own order.
        entries.sort_unstable_by_key(DirEntry::ino);
        let chunks: Vec<Vec<_>> = (entries.par_chunks(256))
            .map(|chunk| {
                self.stop.check().map_err(|cause| cause.of("list", full_path.display()))?;
                chunk
                    .iter()
                    .filter_map(|entry| self.entry(entry, &path, trail).transpose())
                    .collect()
            })
            .collect::<Result<_, _>>()?;

        let (mut this, mut folders) = (Folder { path, ..Folder::default() }, Vec::new());
        for entry in chunks.into_iter().flatten() {
            match entry {
                Entry::File(file) => this.files.push(file),
                Entry::Folders(below) => folders.extend(below),
                Entry::CircularLink(name) => this.circular_links.push(name),
                Entry::BrokenLink(name) => this.broken_links.push(name),
            }
        }
        this.files.par_sort_unstable_by(|a, b| a.name.cmp(&b.name));
        folders.push(this);
        Ok(folders)
    }

    fn entry(
        &self,
        entry: &DirEntry,
        parent: &Path,
        trail: &[&Path],
    ) -> Result<Option<Entry>, Error> {
        let name = entry.file_name();
        if !(self.wanted.entry)(&name) {
            return Ok(None);
        }
        let failed = |cause| Error::local("list", entry.path().display(), cause);
        let is_wanted = (self.wanted.file)(&name);
        let mut kind = entry.file_type().map_err(failed)?;
        let mut target = None;
        if kind.is_symlink() {
            match fs::metadata(entry.path()) {
                Ok(metadata) => kind = target.insert(metadata).file_type(),
                Err(_) if is_wanted => {
                    return Ok(Some(Entry::File(File {
                        name,
                        size: 0,
                        version: Version::default(),
                    })));
                }
                Err(_) => return Ok(Some(Entry::BrokenLink(name))),
            }
        }
        if kind.is_dir() && trail.len() <= self.wanted.depth {
            let real = match target {
                Some(_) => entry.path().canonicalize().map_err(failed)?,
                None => trail[trail.len() - 1].join(&name),
            };
            if target.is_some() && trail.iter().any(|above| above.starts_with(&real)) {
                return Ok(Some(Entry::CircularLink(name)));
            }
            let below = self.folder(parent.join(name), &[trail, &[&real]].concat())?;
            Ok(Some(Entry::Folders(below)))
        } else if kind.is_file() && is_wanted {
            let metadata = target.map_or_else(|| entry.metadata(), Ok).map_err(failed)?;
            let (size, version) = (metadata.len(), Version::of_file(&metadata));
            Ok(Some(Entry::File(File { name, size, version })))
        } else {
            Ok(None)
        }
    }
}

pub(super) fn stat(path: &Path) -> Result<Option<(u64, Version)>, Cause> {
    let is_missing = |error: &io::Error| {
        use ErrorKind::*;
        matches!(error.kind(), NotFound | NotADirectory | InvalidFilename | InvalidInput)
    };
    match fs::metadata(path) {
        Ok(it) => Ok(it.is_file().then(|| (it.len(), Version::of_file(&it)))),
        Err(error) if is_missing(&error) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
