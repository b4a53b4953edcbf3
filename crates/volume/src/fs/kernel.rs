//! Translates between the kernel's requests and the volume.

use std::ffi::OsStr;
use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::*;

use super::Volume;
use super::error::{Failure, Result};
use super::tree::{Body, Ino, Node};

const GENERATION: Generation = Generation(0);
/// A handle only tells whether it may write.
const READER: FileHandle = FileHandle(0);
const WRITER: FileHandle = FileHandle(1);
const BLOCK_SIZE: u32 = 4096;
/// What programs are told to read at a time.
const BEST_READ: u32 = 128 << 10;
/// A bucket has no end.
const CAPACITY: u64 = 1 << 50;

pub(crate) struct Kernel {
    volume: Arc<Volume>,
    owner: (u32, u32),
    /// Whether the kernel is to open files by itself, which makes a cached one as fast as a local one.
    skips_open: bool,
}

/// Answers with the value, or with the failure's number.
macro_rules! answer {
    ($reply:ident, $outcome:expr, $value:pat => $success:expr) => {
        match $outcome {
            Ok($value) => $success,
            Err(failure) => $reply.error(Failure::report(failure)),
        }
    };
    ($reply:ident, $outcome:expr) => {
        answer!($reply, $outcome, () => $reply.ok())
    };
}

fn text(name: &OsStr) -> Result<&str> {
    Ok(name.to_str().ok_or(Errno::EILSEQ)?)
}

impl Kernel {
    pub fn new(volume: Arc<Volume>) -> Self {
        let uid = volume.options.uid.unwrap_or(rustix::process::geteuid().as_raw());
        let gid = volume.options.gid.unwrap_or(rustix::process::getegid().as_raw());
        Self { volume, owner: (uid, gid), skips_open: false }
    }

    /// With how long the kernel may keep them: until it is time to refresh them.
    fn attributes_of(&self, ino: Ino, node: &Node) -> (Duration, FileAttr) {
        let options = &self.volume.options;
        let (kind, size, mode) = match &node.body {
            Body::File(file) => (FileType::RegularFile, file.size, options.file_mode),
            Body::Folder(_) => (FileType::Directory, 0, options.dir_mode),
        };
        let (time, age) =
            (node.modified, if node.is_ours() { Duration::ZERO } else { node.seen.elapsed() });
        let ttl = (options.ttl / 2).saturating_sub(age).max(options.ttl.saturating_sub(age) / 16);
        let attributes = FileAttr {
            ino: INodeNo(ino),
            size,
            blocks: size.div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind,
            perm: node.mode.unwrap_or(mode),
            // One for a folder too, which tells `find` that it says nothing about subfolders.
            nlink: node.is_attached().into(),
            uid: node.uid.unwrap_or(self.owner.0),
            gid: node.gid.unwrap_or(self.owner.1),
            rdev: 0,
            blksize: BEST_READ,
            flags: 0,
        };
        (ttl, attributes)
    }

    fn attributes(&self, ino: Ino) -> Result<(Duration, FileAttr)> {
        Ok(self.attributes_of(ino, self.volume.tree().node(ino)?))
    }

    /// Gives a new node to whoever has made it.
    fn hand_over(&self, ino: Ino, request: &Request, mode: Mode) -> Result<(Duration, FileAttr)> {
        let mut tree = self.volume.tree();
        let node = tree.node(ino)?;
        (node.uid, node.gid, node.mode) = (request.uid(), request.gid(), Some(mode.bits() & 0o777));
        Ok(self.attributes_of(ino, node))
    }

    fn set_attributes(&self, ino: Ino, changes: SetAttr) -> Result<(Duration, FileAttr)> {
        if let Some(size) = changes.size {
            self.volume.change(ino, size, |stage| stage.resize(size))?;
            if self.volume.tree().file(ino)?.writers == 0 {
                self.volume.upload(ino)?;
            }
        }
        let mut tree = self.volume.tree();
        let node = tree.node(ino)?;
        node.mode = changes.mode.map(|it| it.bits() & 0o1777).or(node.mode);
        (node.uid, node.gid) = (changes.uid.or(node.uid), changes.gid.or(node.gid));
        node.modified = match changes.mtime {
            Some(TimeOrNow::SpecificTime(time)) => time,
            Some(TimeOrNow::Now) => SystemTime::now(),
            None => node.modified,
        };
        Ok(self.attributes_of(ino, node))
    }

    /// Hands entries to `add` until that says that it is full, and counts them as known if asked.
    fn list(
        &self,
        ino: Ino,
        offset: u64,
        counts: bool,
        mut add: impl FnMut(u64, &str, Duration, &FileAttr) -> bool,
    ) -> Result<()> {
        self.volume.list_after(ino, offset)?;
        let mut tree = self.volume.tree();
        let mut last = offset;
        for (slot, name, dot) in [(1, ".", ino), (2, "..", tree.node(ino)?.parent)] {
            let (ttl, attributes) = self.attributes_of(dot, tree.node(dot)?);
            if offset < slot && add(slot, name, ttl, &attributes) {
                return Ok(());
            }
        }
        while let Some((&slot, &child)) = tree.folder(ino)?.by_slot.range(last + 1..).next() {
            let node = tree.node(child)?;
            let (ttl, attributes) = self.attributes_of(child, node);
            if add(slot, &node.name, ttl, &attributes) {
                break;
            }
            (node.lookups, last) = (node.lookups + u64::from(counts), slot);
        }
        Ok(())
    }

    fn count_open(&self, ino: Ino, handle: FileHandle, change: i32) -> Result<()> {
        let mut tree = self.volume.tree();
        let file = tree.file(ino)?;
        file.opens = file.opens.saturating_add_signed(change);
        file.writers = file.writers.saturating_add_signed(change * i32::from(handle == WRITER));
        Ok(())
    }
}

impl Filesystem for Kernel {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        for wish in [InitFlags::FUSE_DO_READDIRPLUS, InitFlags::FUSE_PARALLEL_DIROPS] {
            let _ = config.add_capabilities(wish);
        }
        let _ = config.set_max_background(64);
        self.skips_open = self.volume.options.is_read_only
            && config.capabilities().contains(InitFlags::FUSE_NO_OPEN_SUPPORT);
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = name.to_str().ok_or(Errno::ENOENT.into());
        let found = name.and_then(|name| self.attributes(self.volume.look_up(parent.0, name)?));
        answer!(reply, found, (ttl, it) => reply.entry(&ttl, &it, GENERATION));
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        self.volume.tree().forget(ino.0, lookups);
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        answer!(reply, self.attributes(ino.0), (ttl, it) => reply.attr(&ttl, &it));
    }

    fn setattr(
        &self,
        _: &Request,
        ino: INodeNo,
        changes: SetAttr,
        _: Option<FileHandle>,
        _: bool,
        reply: ReplyAttr,
    ) {
        answer!(reply, self.set_attributes(ino.0, changes), (ttl, it) => reply.attr(&ttl, &it));
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: Mode,
        _: Mode,
        _: Owner,
        _: &[SecurityContext],
        reply: ReplyEntry,
    ) {
        let made = text(name).and_then(|name| {
            self.hand_over(self.volume.make_folder(parent.0, name)?, request, mode)
        });
        answer!(reply, made, (ttl, it) => reply.entry(&ttl, &it, GENERATION));
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: Mode,
        _: Mode,
        _: OpenFlags,
        _: bool,
        _: Owner,
        _: &[SecurityContext],
        reply: ReplyCreate,
    ) {
        let made = text(name)
            .and_then(|name| self.hand_over(self.volume.create(parent.0, name)?, request, mode));
        answer!(reply, made, (ttl, it) => reply.created(&ttl, &it, GENERATION, WRITER, FopenFlags::FOPEN_KEEP_CACHE));
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer!(reply, text(name).and_then(|name| self.volume.unlink(parent.0, name)));
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer!(reply, text(name).and_then(|name| self.volume.remove_folder(parent.0, name)));
    }

    fn rename(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        // The kernel has seen to it that nothing is replaced, if that was asked.
        if !RenameFlags::RENAME_NOREPLACE.contains(flags) {
            return reply.error(Errno::EINVAL);
        }
        let rename =
            || self.volume.rename((parent.0, text(name)?), (new_parent.0, text(new_name)?));
        answer!(reply, rename());
    }

    fn symlink(
        &self,
        _: &Request,
        _: INodeNo,
        _: &OsStr,
        _: &Path,
        _: Owner,
        _: &[SecurityContext],
        reply: ReplyEntry,
    ) {
        reply.error(Errno::EPERM);
    }

    fn open(&self, _: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        if self.skips_open {
            return reply.error(Errno::ENOSYS);
        }
        let (handle, flags) = match flags.acc_mode() {
            OpenAccMode::O_RDONLY => (READER, FopenFlags::FOPEN_NOFLUSH),
            _ => (WRITER, FopenFlags::empty()),
        };
        // For a file that was replaced, the kernel then looks the name up again.
        let may_open =
            if handle == WRITER { self.volume.destination(ino.0).map(drop) } else { Ok(()) };
        answer!(reply, may_open.and_then(|()| self.count_open(ino.0, handle, 1)), () => reply.opened(handle, flags | FopenFlags::FOPEN_KEEP_CACHE));
    }

    fn read(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        answer!(reply, self.volume.read(ino.0, offset, size.into()), pieces => {
            reply.data_vectored(&pieces.iter().map(|it| IoSlice::new(it)).collect::<Vec<_>>())
        });
    }

    fn write(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let written = self.volume.change(ino.0, u64::MAX, |stage| stage.write(offset, data));
        answer!(reply, written, () => reply.written(data.len() as u32));
    }

    fn flush(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        _: LockOwner,
        reply: ReplyEmpty,
    ) {
        match handle {
            // The kernel then never asks again.
            _ if self.volume.options.is_read_only => reply.error(Errno::ENOSYS),
            WRITER => answer!(reply, self.volume.upload(ino.0)),
            _ => reply.ok(),
        }
    }

    fn fsync(&self, _: &Request, ino: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        answer!(reply, self.volume.upload(ino.0));
    }

    /// What was written through a mapping may come after the last `close`.
    fn release(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let counted = self.count_open(ino.0, handle, -1);
        reply.ok();
        if counted.is_ok() && self.volume.is_left_to_upload(ino.0) {
            let _ = self.volume.upload(ino.0).map_err(Failure::report);
        }
    }

    fn readdir(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        answer!(
            reply,
            self.list(ino.0, offset, false, |slot, name, _, it| reply
                .add(it.ino, slot, it.kind, name))
        );
    }

    fn readdirplus(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        answer!(
            reply,
            self.list(ino.0, offset, true, |slot, name, ttl, it| reply
                .add(slot, name, &ttl, it, GENERATION))
        );
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let [all, free] =
            [CAPACITY, self.volume.stages.room()].map(|bytes| bytes / u64::from(BLOCK_SIZE));
        reply.statfs(all, all, free, all, all, BLOCK_SIZE, 255, BLOCK_SIZE);
    }
}
