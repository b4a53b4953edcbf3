//! What the kernel tells about the job's files.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, StatxFlags};

/// A device, and a file's number on it.
pub(super) type Inode = [u64; 2];

#[derive(Clone, Copy)]
pub(super) struct Stat {
    pub inode: Inode,
    pub kind: FileType,
    pub names: u32,
    pub size: u64,
    pub allocated: u64,
    /// Seconds since 1970.
    pub modified: f64,
    pub is_fuse_device: bool,
}

impl Stat {
    /// Of what a path leads to.
    pub fn of(path: &Path) -> io::Result<Self> {
        Self::with(path, AtFlags::empty())
    }

    /// Of a link itself.
    pub fn of_name(path: &Path) -> io::Result<Self> {
        Self::with(path, AtFlags::SYMLINK_NOFOLLOW)
    }

    fn with(path: &Path, flags: AtFlags) -> io::Result<Self> {
        // Asking a server would be slow, and would make NFS flush the file.
        let flags = flags | AtFlags::STATX_DONT_SYNC;
        let it = rustix::fs::statx(CWD, path, flags, StatxFlags::BASIC_STATS)?;
        Ok(Self {
            inode: [rustix::fs::makedev(it.stx_dev_major, it.stx_dev_minor), it.stx_ino],
            kind: FileType::from_raw_mode(it.stx_mode.into()),
            names: it.stx_nlink,
            size: it.stx_size,
            allocated: it.stx_blocks * 512,
            modified: it.stx_mtime.tv_sec as f64 + f64::from(it.stx_mtime.tv_nsec) / 1e9,
            is_fuse_device: (it.stx_rdev_major, it.stx_rdev_minor) == (10, 229),
        })
    }

    pub fn is_file(&self) -> bool {
        self.kind == FileType::RegularFile
    }
}

/// Keeps an inode from being freed, without opening it as the file system would notice.
pub(super) struct Handle(OwnedFd);

impl Handle {
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

/// The name of what a descriptor in `/proc` refers to.
pub(super) fn name_of(descriptor: &Path, is_nameless: bool) -> io::Result<PathBuf> {
    let name = fs::read_link(descriptor)?;
    let bare = name.as_os_str().as_bytes().strip_suffix(b" (deleted)").filter(|_| is_nameless);
    Ok(bare.map(|it| OsStr::from_bytes(it).into()).unwrap_or(name))
}

/// A path without links among its folders. Its last part need not exist.
pub(super) fn real_path(path: &Path) -> io::Result<PathBuf> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(name_of(&Handle::of(folder)?.path(), false)?.join(name))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileSystem {
    /// Its files are settings of the kernel.
    Virtual,
    Memory,
    /// It knows at once how many blocks a file has.
    Local,
    Other,
}

impl FileSystem {
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(match rustix::fs::statfs(path)?.f_type as u32 {
            // proc, sysfs, both cgroups, debugfs, tracefs, message queues and anonymous inodes.
            0x9fa0 | 0x6265_6572 | 0x0027_e0eb | 0x6367_7270 | 0x6462_6720 | 0x7472_6163
            | 0x1980_0202 | 0x0904_1934 => Self::Virtual,
            // tmpfs, ramfs and hugetlbfs.
            0x0102_1994 | 0x8584_58f6 | 0x9584_58f6 => Self::Memory,
            // ext4, XFS, Btrfs, F2FS and overlayfs.
            0xef53 | 0x5846_5342 | 0x9123_683e | 0xf2f5_2010 | 0x794c_7630 => Self::Local,
            _ => Self::Other,
        })
    }
}
