//! Renaming, which in a bucket is a copy and a deletion of each file.

use std::sync::Arc;
use std::time::Duration;

use forebay_store::{Location, Object};
use forebay_tiers::{Class, in_parallel};
use fuser::Errno;

use super::Volume;
use super::error::Result;
use super::files::exclusive;
use super::names::check_name;
use super::stage::Stage;
use super::tree::Ino;

/// A bucket renames a folder file by file. Beyond this, `mv` is told to copy it itself.
const MOST_RENAMED: usize = 10_000;
const PARALLEL_REQUESTS: usize = 16;

impl Volume {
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
                if now.bare_tag() != old.version.bare_tag() {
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
