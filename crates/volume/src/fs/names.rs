//! Making and removing names. The kernel has checked each one and locked its folder.

use std::sync::Arc;
use std::time::{Duration, Instant};

use forebay_store::Location;
use fuser::Errno;

use super::Volume;
use super::error::{Failure, Result};
use super::files::exclusive;
use super::stage::Stage;
use super::tree::{Body, File, Folder, Ino, is_name};

/// The kernel tells of a `close` a moment after it has returned.
const RELEASE_LAG: Duration = Duration::from_millis(20);

pub(super) fn check_name(name: &str) -> Result<()> {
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

    pub(super) fn existing(&self, parent: Ino, name: &str) -> Result<Ino> {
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

    pub(super) fn note_deleted(&self, ino: Ino, slot: &mut Option<Stage>) -> Result<()> {
        slot.iter_mut().for_each(Stage::set_clean);
        self.tree().file(ino).map(|file| file.is_deleted = true)
    }

    /// A local link to a folder looks like a folder here, so `rm -r` would empty its target.
    pub(super) fn refuse_links(&self, folder: Ino) -> Result<()> {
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

    pub(super) fn forget_name(&self, ino: Ino, parent: Ino, name: &str) -> Result<()> {
        let mut tree = self.tree();
        tree.detach(ino);
        tree.touch(parent, name)
    }

    /// Whoever has a file open goes on reading it after it has lost its name.
    pub(super) fn keep_for_readers(
        self: &Arc<Self>,
        ino: Ino,
        slot: &mut Option<Stage>,
    ) -> Result<()> {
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

    pub(super) fn check_empty(&self, ino: Ino) -> Result<()> {
        if self.tree().folder(ino)?.by_slot.is_empty() {
            self.list_all(ino, Duration::ZERO)?;
        }
        Ok(self.tree().folder(ino)?.by_slot.is_empty().then_some(()).ok_or(Errno::ENOTEMPTY)?)
    }
}
