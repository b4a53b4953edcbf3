//! Reading, writing and uploading files.

use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};
use std::time::{Duration, SystemTime};

use forebay_store::{Bytes, Object, Version};
use forebay_tiers::Class;
use fuser::Errno;

use super::Volume;
use super::blocks::SMALL_FILE;
use super::error::Result;
use super::stage::Stage;
use super::tree::Ino;
use crate::{Error, log};

const DOWNLOAD_STEP: u64 = 1 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Logs stay open for days. One of up to this size is uploaded once it has been dirty this long.
const LARGEST_LOG: u64 = 16 << 20;
const LOGS_EVERY: Duration = Duration::from_secs(60);

pub(super) type Slot = Arc<RwLock<Option<Stage>>>;

pub(super) fn exclusive<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}

impl Volume {
    pub(super) fn slot(&self, ino: Ino) -> Result<Slot> {
        Ok(self.tree().file(ino)?.stage.clone())
    }

    /// What the store holds of a file.
    pub(super) fn object(&self, ino: Ino) -> Result<Option<Object>> {
        let stored = self.tree().file(ino)?.stored.clone();
        Ok(stored.map(|(path, size, version)| Object {
            location: self.root.join(&*path),
            size,
            version,
        }))
    }

    pub(super) fn read(self: &Arc<Self>, ino: Ino, offset: u64, len: u64) -> Result<Vec<Bytes>> {
        let slot = self.slot(ino)?;
        let stage = slot.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(stage) = &*stage {
            return Ok(vec![stage.read(offset, len)?]);
        }
        let Some(object) = self.object(ino)? else { return Ok(Vec::new()) };
        let (pieces, has_missed) =
            self.read_object(&object, offset..offset + len).inspect_err(|_| self.doubt(ino))?;
        if offset == 0 && object.size <= SMALL_FILE {
            self.note_small_read(ino, has_missed);
        }
        Ok(pieces)
    }

    fn doubt(&self, ino: Ino) {
        let _ = self.tree().file(ino).map(|file| file.is_doubted = true);
    }

    /// The file's stage, which if it is new starts with up to `keep` bytes of what is stored.
    pub(super) fn staged<'a>(
        self: &Arc<Self>,
        ino: Ino,
        slot: &'a mut Option<Stage>,
        keep: u64,
    ) -> Result<&'a mut Stage> {
        if let Some(stage) = slot {
            return Ok(stage);
        }
        let mut stage = self.stages.create()?;
        if let Some(object) = self.object(ino)? {
            let end = keep.min(object.size);
            for start in (0..end).step_by(DOWNLOAD_STEP as usize) {
                for piece in self.read_object(&object, start..end.min(start + DOWNLOAD_STEP))?.0 {
                    stage.write(stage.size(), &piece)?;
                }
            }
        }
        self.tree().file(ino)?.is_staged = true;
        Ok(slot.insert(stage))
    }

    /// Changes a file's content, of which up to `keep` bytes matter.
    pub(super) fn change(
        self: &Arc<Self>,
        ino: Ino,
        keep: u64,
        change: impl FnOnce(&mut Stage) -> std::io::Result<()>,
    ) -> Result<()> {
        let slot = self.slot(ino)?;
        let mut slot = exclusive(&slot);
        let is_new = slot.is_none();
        let stage = self.staged(ino, &mut slot, keep)?;
        if stage.dirty_since.is_none()
            && let Err(failure) = self.note_dirty(ino, stage)
        {
            // It may hold only the start of the file.
            slot.take_if(|_| is_new);
            self.tree().file(ino)?.is_staged = !is_new;
            return Err(failure);
        }
        let outcome = change(stage);
        let mut tree = self.tree();
        (tree.file(ino)?.size, tree.node(ino)?.modified) = (stage.size(), SystemTime::now());
        Ok(outcome?)
    }

    /// Where a file's changes go; none if this mount has deleted it.
    pub(super) fn destination(&self, ino: Ino) -> Result<Option<String>> {
        let mut tree = self.tree();
        if tree.file(ino)?.is_deleted {
            return Ok(None);
        }
        let (path, parent) = (tree.path(ino).map_err(|_| Errno::ESTALE)?, tree.node(ino)?.parent);
        tree.pin(parent).map(|()| Some(path))
    }

    fn note_dirty(&self, ino: Ino, stage: &mut Stage) -> Result<()> {
        let Some(path) = self.destination(ino)? else { return Ok(()) };
        let base = self.tree().file(ino)?.stored.clone();
        Ok(stage.set_dirty(path, base.as_ref().map(|it| &it.2))?)
    }

    /// Returns once the store has all of the file. Its stage goes if nobody has it open.
    pub(super) fn upload(&self, ino: Ino) -> Result<()> {
        if !self.tree().file(ino)?.is_staged {
            return Ok(());
        }
        let slot = self.slot(ino)?;
        let _paths = self.paths.read();
        let mut slot = exclusive(&slot);
        if let Some(stage) = slot.as_mut().filter(|stage| stage.dirty_since.is_some()) {
            self.destination(ino)?.map_or(Ok(()), |path| self.upload_to(ino, stage, path))?;
        }
        let mut tree = self.tree();
        let file = tree.file(ino)?;
        if file.opens == 0 && slot.as_ref().is_some_and(|stage| stage.dirty_since.is_none()) {
            file.is_staged = false;
            drop(tree);
            *slot = None;
        }
        Ok(())
    }

    /// Whether its last writer has gone, and no failed upload is waiting for its next turn.
    pub(super) fn is_left_to_upload(&self, ino: Ino) -> bool {
        let is_left = self.tree().file(ino).is_ok_and(|it| it.is_staged && it.writers == 0);
        let has_failed =
            |slot: Slot| exclusive(&slot).as_ref().is_some_and(|it| it.failed_at.is_some());
        is_left && !self.slot(ino).is_ok_and(has_failed)
    }

    fn upload_to(&self, ino: Ino, stage: &mut Stage, path: String) -> Result<()> {
        stage.failed_at = Some(std::time::Instant::now());
        self.root.join(&path).write(stage.bytes()?, Class::Checkpoint, &self.stop)?;
        self.note_stored(ino, path)?;
        stage.set_clean();
        Ok(())
    }

    /// This mount has just put the file at `path`.
    pub(super) fn note_stored(&self, ino: Ino, path: String) -> Result<()> {
        let Object { size, version, .. } = self.root.join(&path).open(&self.stop)?;
        let mut tree = self.tree();
        let file = tree.file(ino)?;
        // Another client has been quicker. No read or listing matches a version that is not one.
        let (size, version) = if size == file.size {
            (size, version)
        } else {
            (file.size, Version { modified: 0, tag: "\"\"".into() })
        };
        file.stored = Some((path.into(), size, version));
        let node = tree.node(ino)?;
        let (parent, name) = (node.parent, node.name.clone());
        tree.touch(parent, &name)
    }

    /// Tries failed uploads again, and uploads logs.
    pub(crate) fn keep_up(&self) {
        self.recover();
        self.forget_idle_files();
        let is_due = |stage: &Stage| match (stage.failed_at, stage.dirty_since) {
            (Some(failed), _) => failed.elapsed() > RETRY_AFTER,
            (None, since) => {
                stage.size() <= LARGEST_LOG && since.is_some_and(|it| it.elapsed() > LOGS_EVERY)
            }
        };
        for ino in self.stages_in_use() {
            if self
                .slot(ino)
                .is_ok_and(|slot| slot.try_read().is_ok_and(|it| it.as_ref().is_some_and(is_due)))
            {
                self.upload(ino).unwrap_or_else(log);
            }
        }
    }

    fn stages_in_use(&self) -> Vec<Ino> {
        if self.stages.is_empty() { Vec::new() } else { self.tree().staged() }
    }

    /// Uploads all that is left.
    pub(crate) fn finish(&self) -> crate::Result<()> {
        let failure = self.stages_in_use().into_iter().find_map(|ino| self.upload(ino).err());
        match self.stages.close(failure.is_none()) {
            None => Ok(()),
            Some(folder) => Err(Error(format!(
                "{}; the files wait in {}, and the next mount of {} uploads them",
                failure.map_or("files were still being written".into(), |it| it.to_string()),
                folder.display(),
                self.root
            ))),
        }
    }
}
