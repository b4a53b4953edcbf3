//! Lists and sizes the images below a folder, on many threads.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use crate::{Error, read};

pub(super) const EXTENSIONS: &[&str] = &[
    "jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "ppm", "pgm", "pbm",
    "pnm",
];

/// Images that we cannot decode. Leaving them out deserves a warning, unlike notes and labels.
const OTHER_IMAGES: &[&str] =
    &["avif", "heic", "heif", "jxl", "jp2", "dng", "cr2", "cr3", "nef", "arw", "exr", "dcm", "psd"];

/// What systems and tools leave behind, besides every name that starts with a dot.
const JUNK: &[&str] = &[
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
];

pub(super) struct File {
    pub name: OsString,
    pub size: u64,
    pub version: i64,
}

#[derive(Default)]
pub(super) struct Folder {
    /// Below the root; empty for the root itself.
    pub path: PathBuf,
    /// Sorted by name.
    pub images: Vec<File>,
    pub other_images: Vec<OsString>,
    pub circular_links: Vec<OsString>,
    pub broken_links: Vec<OsString>,
}

enum Entry {
    Image(File),
    OtherImage(OsString),
    Folders(Vec<Folder>),
    CircularLink(OsString),
    BrokenLink(OsString),
}

pub(super) struct Walk<'a> {
    pub root: &'a Path,
    pub interrupt: &'a AtomicBool,
}

impl Walk<'_> {
    /// Every folder, the root included, in no particular order.
    pub fn run(&self) -> Result<Vec<Folder>, Error> {
        let failed = |cause| Error::List { path: self.root.into(), cause };
        let real_root = self.root.canonicalize().map_err(failed)?;
        // The global pool would be left without threads in a forked child.
        let pool =
            rayon::ThreadPoolBuilder::new().build().map_err(io::Error::other).map_err(failed)?;
        pool.install(|| self.folder(PathBuf::new(), &[&real_root]))
    }

    /// `trail` holds the real paths of the folders that led here, this one last.
    fn folder(&self, path: PathBuf, trail: &[&Path]) -> Result<Vec<Folder>, Error> {
        let full_path = || self.root.join(&path).components().collect::<PathBuf>();
        let mut entries: Vec<DirEntry> = fs::read_dir(full_path())
            .and_then(Iterator::collect)
            .map_err(|cause| Error::List { path: full_path(), cause })?;
        // On a cold disk, inodes are read far faster in their own order.
        #[cfg(unix)]
        entries.sort_unstable_by_key(std::os::unix::fs::DirEntryExt::ino);
        let entries: Vec<_> = (entries.into_par_iter())
            .map(|entry| self.entry(&entry, &path, trail))
            .collect::<Result<_, _>>()?;

        let (mut this, mut folders) = (Folder { path, ..Folder::default() }, Vec::new());
        for entry in entries.into_iter().flatten() {
            match entry {
                Entry::Image(file) => this.images.push(file),
                Entry::OtherImage(name) => this.other_images.push(name),
                Entry::Folders(below) => folders.extend(below),
                Entry::CircularLink(name) => this.circular_links.push(name),
                Entry::BrokenLink(name) => this.broken_links.push(name),
            }
        }
        this.images.par_sort_unstable_by(|a, b| a.name.cmp(&b.name));
        folders.push(this);
        Ok(folders)
    }

    fn entry(
        &self,
        entry: &DirEntry,
        parent: &Path,
        trail: &[&Path],
    ) -> Result<Option<Entry>, Error> {
        if self.interrupt.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let name = entry.file_name();
        if name.as_encoded_bytes().starts_with(b".") || JUNK.iter().any(|junk| name == *junk) {
            return Ok(None);
        }
        let failed = |cause| Error::List { path: entry.path(), cause };
        let is_image = has_extension(&name, EXTENSIONS);
        let mut kind = entry.file_type().map_err(failed)?;
        let mut target = None;
        if kind.is_symlink() {
            match fs::metadata(entry.path()) {
                Ok(metadata) => kind = target.insert(metadata).file_type(),
                // It stays a sample, so that reading it reports it.
                Err(_) if is_image => {
                    return Ok(Some(Entry::Image(File { name, size: 0, version: 0 })));
                }
                Err(_) => return Ok(Some(Entry::BrokenLink(name))),
            }
        }
        if kind.is_dir() {
            let real = match target {
                Some(_) => entry.path().canonicalize().map_err(failed)?,
                None => trail[trail.len() - 1].join(&name),
            };
            if target.is_some() && trail.iter().any(|above| above.starts_with(&real)) {
                return Ok(Some(Entry::CircularLink(name)));
            }
            let below = self.folder(parent.join(name), &[trail, &[&real]].concat())?;
            Ok(Some(Entry::Folders(below)))
        } else if kind.is_file() && is_image {
            let metadata = target.map_or_else(|| entry.metadata(), Ok).map_err(failed)?;
            let (size, version) = (metadata.len(), read::version(&metadata));
            Ok(Some(Entry::Image(File { name, size, version })))
        } else {
            Ok(has_extension(&name, OTHER_IMAGES).then_some(Entry::OtherImage(name)))
        }
    }
}

fn has_extension(name: &OsStr, extensions: &[&str]) -> bool {
    let extension = Path::new(name).extension().unwrap_or_default();
    extensions.iter().any(|known| extension.eq_ignore_ascii_case(known))
}
