//! Local changes that survive a crash. Paths are absolute.

use std::io;
use std::path::{Path, PathBuf};

use crate::Disk;

const TEMPORARY: (&str, &str) = (".forebay-", ".tmp");

/// Whether a file of this name is what a write that was killed leaves.
pub fn is_temporary(name: &str) -> bool {
    name.starts_with(TEMPORARY.0) && name.ends_with(TEMPORARY.1)
}

/// Replaces the file at `path` atomically, and returns once that is on the disk. A crash leaves the
/// old file, and perhaps a [temporary](is_temporary) one beside it.
pub fn write_durably(disk: &impl Disk, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = beside(path);
    disk.create_folders(folder_of(path)?)?;
    (disk.create(&draft, bytes).and_then(|file| disk.sync(file)))
        .and_then(|()| rename_durably(disk, &draft, path))
        .inspect_err(|_| drop(disk.remove(&draft)))
}

/// Replaces `to` with the durable file `from` in the same way, as a hard link if there are such.
pub fn copy_durably(disk: &impl Disk, from: &Path, to: &Path) -> io::Result<()> {
    let link = beside(from);
    disk.create_folders(folder_of(to)?)?;
    (disk.link(from, &link).and_then(|()| rename_durably(disk, &link, to)))
        .or_else(|_| write_durably(disk, to, &disk.map(from)?))
}

/// Removes a file, and returns once no crash can bring it back.
pub fn remove_durably(disk: &impl Disk, path: &Path) -> io::Result<()> {
    disk.remove(path)?;
    disk.sync_folder(folder_of(path)?)
}

fn rename_durably(disk: &impl Disk, from: &Path, to: &Path) -> io::Result<()> {
    disk.rename(from, to)?;
    // All the way up, as a process that was killed may have made any of these folders.
    to.ancestors().skip(1).try_for_each(|folder| disk.sync_folder(folder))
}

fn beside(path: &Path) -> PathBuf {
    let unique = getrandom::u64().expect("the system has random numbers");
    path.with_file_name(format!("{}{unique:016x}{}", TEMPORARY.0, TEMPORARY.1))
}

fn folder_of(path: &Path) -> io::Result<&Path> {
    Ok(path.parent().ok_or(io::ErrorKind::IsADirectory)?)
}
