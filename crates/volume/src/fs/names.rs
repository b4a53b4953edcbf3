//! Making, removing and renaming. The kernel has checked each name and locked its folder.

use std::sync::Arc;
use std::time::{Duration, Instant};

use forebay_store::{Location, Object};
use forebay_tiers::{Class, in_parallel};
use fuser::Errno;

use super::Volume;
use super::error::{Failure, Result};
use super::files::exclusive;
use super::stage::Stage;
use super::tree::{Body, File, Folder, Ino, is_name};

/// A bucket renames a folder file by file. Beyond this, `mv` is told to copy it itself.
const MOST_RENAMED: usize = 10_000;
const PARALLEL_REQUESTS: usize = 16;
/// The kernel tells of a `close` a moment after it has returned.
const RELEASE_LAG: Duration = Duration::from_millis(20);

fn check_name(name: &str) -> Result<()> {
    let errno = if name.len() > 255 { Errno::ENAMETOOLONG } else { Errno::EINVAL };
    let refuse = || Failure::new(errno, format!("a store cannot hold the name {name:?}"));
    (is_name(name) && !forebay_tiers::is_temporary(name)).then_some(()).ok_or_else(refuse)
}

impl Volume {
    /// The file is open for writing, and known to the kernel.
    pub(super) fn create(self: &Arc<Self>, parent: Ino, name: &str) -> Result<Ino> {
        check_name(name)?;
        let ino = self.add(
            parent,
            name,
            Body::File(File { opens: 1, writers: 1, is_staged: true, ..File::default() }),
        )?;
        self.change(ino, 0, |_| Ok(())).map(|()| ino).inspect_err(|_| {
            let mut tree = self.tree();
            tree.detach(ino);
            tree.forget(ino, 1);
        })
    }

    pub(super) fn make_folder(&self, parent: Ino, name: &str) -> Result<Ino> {
        check_name(name)?;
        let _paths = self.paths.read();
        self.location(parent)?.join(name).create_folder(&self.stop)?;
        let ino = self.add(parent, name, Body::Folder(Box::<Folder>::default()))?;
        let mut tree = self.tree();
        let folder = tree.folder(ino)?;
        (folder.listed, folder.is_own) = (Some(Instant::now()), true);
        Ok(ino)
    }

    fn add(&self, parent: Ino, name: &str, body: Body) -> Result<Ino> {
        let mut tree = self.tree();
        tree.trail(parent)?;
        let ino = tree.add(parent, name, body)?;
        tree.node(ino)?.lookups = 1;
        tree.touch(parent, name).map(|()| ino)
    }

    fn existing(&self, parent: Ino, name: &str) -> Result<Ino> {
        Ok(self.tree().child(parent, name).ok_or(Errno::ENOENT)?)
    }

    pub(super) fn unlink(self: &Arc<Self>, parent: Ino, name: &str) -> Result<()> {
        let _paths = self.paths.read();
        let ino = self.existing(parent, name)?;
        let slot = self.slot(ino)?;
        let mut slot = exclusive(&slot);
        self.refuse_links(parent)?;
        self.keep_for_readers(ino, &mut slot)?;
        if let Some(object) = self.object(ino)? {
            object.location.delete(&self.stop)?;
        }
        self.note_deleted(ino, &mut slot)?;
        self.forget_name(ino, parent, name)
    }

    fn note_deleted(&self, ino: Ino, slot: &mut Option<Stage>) -> Result<()> {
        slot.iter_mut().for_each(Stage::set_clean);
        self.tree().file(ino).map(|file| file.is_deleted = true)
    }

    /// A local link to a folder looks like a folder here, so `rm -r` would empty its target.
    fn refuse_links(&self, folder: Ino) -> Result<()> {
        let Location::Local(root) = &self.root else { return Ok(()) };
        let path = self.tree().path(folder)?;
        let is_link =
            |it: &std::path::Path| !it.as_os_str().is_empty() && root.join(it).is_symlink();
        match std::path::Path::new(&path).ancestors().find(|it| is_link(it)) {
            Some(link) => Err(Failure::new(
                Errno::EPERM,
                format!("{} is a link, so nothing is removed through it", link.display()),
            )),
            None => Ok(()),
        }
    }

    fn forget_name(&self, ino: Ino, parent: Ino, name: &str) -> Result<()> {
        let mut tree = self.tree();
        tree.detach(ino);
        tree.touch(parent, name)
    }

    /// Whoever has a file open goes on reading it after it has lost its name.
    fn keep_for_readers(self: &Arc<Self>, ino: Ino, slot: &mut Option<Stage>) -> Result<()> {
        let start = Instant::now();
        while slot.is_none() && self.tree().file(ino)?.opens > 0 {
            if start.elapsed() > RELEASE_LAG {
                self.staged(ino, slot, u64::MAX)?;
            }
            std::thread::sleep(RELEASE_LAG / 40);
        }
        Ok(())
    }

    pub(super) fn remove_folder(&self, parent: Ino, name: &str) -> Result<()> {
        let _paths = self.paths.read();
        let ino = self.existing(parent, name)?;
        self.refuse_links(ino)?;
        self.check_empty(ino)?;
        self.location(ino)?.delete_folder(&self.stop)?;
        self.forget_name(ino, parent, name)
    }

    fn check_empty(&self, ino: Ino) -> Result<()> {
        if self.tree().folder(ino)?.by_slot.is_empty() {
            self.list_all(ino, Duration::ZERO)?;
        }
        Ok(self.tree().folder(ino)?.by_slot.is_empty().then_some(()).ok_or(Errno::ENOTEMPTY)?)
    }

    /// In a bucket the new name is there before the old one goes. Until then a failure changes
    /// nothing that this mount shows.
    pub(super) fn rename(self: &Arc<Self>, from: (Ino, &str), to: (Ino, &str)) -> Result<()> {
        check_name(to.1)?;
        let ino = self.existing(from.0, from.1)?;
        let is_folder = self.tree().node(ino)?.is_folder();
        let _paths =
            (is_folder.then(|| self.paths.write()), (!is_folder).then(|| self.paths.read()));
        self.refuse_links(from.0)?;
        let (replaced, path) =
            (self.existing(to.0, to.1).ok(), self.tree().path_below(to.0, to.1)?);
        let Moves { folders, files } = match is_folder {
            true => replaced
                .map_or(Ok(()), |it| self.check_empty(it))
                .and_then(|()| self.moves_below(ino, &path))?,
            false => Moves { folders: Vec::new(), files: vec![(ino, path.clone())] },
        };
        // Held until the tree is changed, so that no write notes a path that is gone.
        let replaced = replaced.filter(|_| !is_folder);
        let slots: Vec<_> = files
            .iter()
            .map(|it| it.0)
            .chain(replaced)
            .map(|it| self.slot(it))
            .collect::<Result<_>>()?;
        let mut held: Vec<_> = slots.iter().map(|it| exclusive(it)).collect();
        if let Some((replaced, slot)) = replaced.zip(held.last_mut()) {
            self.keep_for_readers(replaced, slot)?;
        }
        let old_folders: Vec<_> =
            folders.iter().map(|it| self.location(it.0)).collect::<Result<_>>()?;
        let old_files: Vec<_> = files.iter().map(|it| self.object(it.0)).collect::<Result<_>>()?;
        let old = self.location(ino)?;
        if !old.is_remote() && old.path().symlink_metadata().is_ok() {
            let failed = |error| forebay_store::Error::local("rename", &old, error);
            std::fs::rename(old.path(), self.root.join(&path).path()).map_err(failed)?;
        }
        in_parallel(&folders, PARALLEL_REQUESTS, |(_, path)| {
            self.root.join(path).create_folder(&self.stop)
        })?;
        let work: Vec<_> =
            files.iter().zip(&old_files).zip(held.iter().map(|it| it.as_ref())).collect();
        in_parallel(work, PARALLEL_REQUESTS, |(((_, path), old), stage)| {
            self.put_at(path, old.as_ref(), stage)
        })?;
        in_parallel(&files, PARALLEL_REQUESTS, |(ino, path)| self.note_stored(*ino, path.clone()))?;
        if let Some((replaced, slot)) = replaced.zip(held.last_mut()) {
            self.note_deleted(replaced, slot)?;
        }
        self.tree().attach(ino, to.0, to.1)?;
        self.tree().touch(to.0, to.1)?;
        held.iter_mut().flat_map(|it| it.iter_mut()).for_each(Stage::set_clean);
        drop(held);
        if old.is_remote() {
            in_parallel(old_files, PARALLEL_REQUESTS, |it| {
                it.map_or(Ok(()), |it| it.location.delete(&self.stop))
            })?;
            old_folders.iter().rev().try_for_each(|it| it.delete_folder(&self.stop))?;
        }
        // A listing may have brought the old name back meanwhile.
        let ghost = self.existing(from.0, from.1);
        self.forget_name(ghost.unwrap_or_default(), from.0, from.1)
    }

    fn put_at(&self, path: &str, old: Option<&Object>, stage: Option<&Stage>) -> Result<()> {
        match (stage.filter(|it| it.dirty_since.is_some()), old, &self.root.join(path)) {
            (Some(stage), _, place) => {
                Ok(place.write(stage.bytes()?, Class::Checkpoint, &self.stop)?)
            }
            (None, Some(old), Location::Remote(bucket, key)) => {
                // Another client's version must not come under this one's inode.
                let now = old.location.open(&self.stop)?.version;
                if now.tag.trim_matches('"') != old.version.tag.trim_matches('"') {
                    return Err(Errno::ESTALE.into());
                }
                Ok(bucket.copy(
                    &old.location.path().to_string_lossy(),
                    key,
                    old.size,
                    &self.stop,
                )?)
            }
            _ => Ok(()),
        }
    }

    fn moves_below(&self, ino: Ino, path: &str) -> Result<Moves> {
        let (mut folders, mut files, mut done) = (vec![(ino, path.to_string())], Vec::new(), 0);
        while let Some((folder, path)) = folders.get(done).cloned() {
            // A disk moves the rest along by itself.
            if self.root.is_remote() {
                self.list_all(folder, Duration::ZERO)?;
            }
            let mut tree = self.tree();
            for child in tree.children(folder) {
                let node = tree.node(child)?;
                let list = if node.is_folder() { &mut folders } else { &mut files };
                list.push((child, format!("{path}/{}", node.name)));
            }
            done += 1;
            if self.root.is_remote() && folders.len() + files.len() > MOST_RENAMED {
                return Err(Errno::EXDEV.into());
            }
        }
        Ok(Moves { folders, files })
    }
}

/// What a rename moves, each with its new path.
struct Moves {
    folders: Vec<(Ino, String)>,
    files: Vec<(Ino, String)>,
}
