//! The directory of a lifetime class.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::{Class, Config, Existing};

/// A directory of this user's alone, which holds nothing but Forebay's own files.
#[derive(Clone, Debug)]
pub struct Place {
    /// It may not exist yet.
    pub path: PathBuf,
    /// The most bytes that it may hold, if the user has said so.
    pub limit: Option<u64>,
    /// Whether the user has said where it lies.
    pub is_configured: bool,
    class: Class,
}

impl Config {
    /// Where the bytes of a class are written.
    pub fn place(&self, class: Class) -> Place {
        let tier = self.tiers.get(&class).cloned().unwrap_or_default();
        let usual = match class {
            Class::Scratch => Some("/dev/shm".into()),
            _ => etcetera::choose_base_strategy().ok().map(|it| it.cache_dir().join("forebay")),
        };
        let is_configured = tier.path.is_some();
        let parent = tier.path.or_else(|| usual.filter(|path| is_fast_and_writable(path)));
        // A level of our own, as users share configured paths and may keep other files there.
        let name = format!("forebay-{class:?}-{}", rustix::process::geteuid().as_raw());
        let path = parent.unwrap_or("/var/tmp".into()).join(name.to_lowercase());
        Place { path, limit: tier.limit.map(|limit| limit.as_u64()), is_configured, class }
    }
}

impl Place {
    /// Makes the directory, and refuses one that somebody else could have filled.
    pub fn create(&self) -> io::Result<()> {
        fs::create_dir_all(self.path.with_file_name(""))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        let owner = fs::symlink_metadata(&self.path)?.uid();
        if owner != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(format!("it belongs to user {owner}")));
        }
        Ok(())
    }

    /// [Opens](Class::open) a file in the directory, after making any folder that is missing.
    pub fn open(&self, path: &Path, existing: Existing) -> io::Result<File> {
        debug_assert!(path.starts_with(&self.path));
        match self.class.open(path, existing) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.create()?;
                fs::create_dir_all(path.with_file_name(""))?;
                self.class.open(path, existing)
            }
            outcome => outcome,
        }
    }

    /// Whether the directory is there, and is this user's.
    pub fn is_own(&self) -> bool {
        self.path.exists() && self.create().is_ok()
    }
}

/// The room that is left on the file system of `path`.
pub fn available_bytes(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// What a folder holds, as far as it can be listed.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_fast_and_writable(path: &Path) -> bool {
    path.ancestors().find(|above| above.exists()).is_some_and(|above| {
        !is_on_network(above) && rustix::fs::access(above, rustix::fs::Access::WRITE_OK).is_ok()
    })
}

pub(crate) fn is_on_network(path: &Path) -> bool {
    /// NFS, SMB, CIFS, SMB2, Lustre, GPFS, BeeGFS, Ceph, AFS, Weka and FUSE.
    const NETWORK_FILE_SYSTEMS: [u32; 11] = [
        0x6969,
        0x517b,
        0xff53_4d42,
        0xfe53_4d42,
        0x0bd0_0bd0,
        0x4750_4653,
        0x1983_0326,
        0x00c3_6400,
        0x5346_414f,
        0x1803_1977,
        0x6573_5546,
    ];
    rustix::fs::statfs(path).is_ok_and(|disk| NETWORK_FILE_SYSTEMS.contains(&(disk.f_type as u32)))
}
