//! What is mounted at a folder, and changing that.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{getegid, geteuid};

const FUSE_MAGIC: u32 = 0x6573_5546;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    /// A FUSE file system that answers.
    Live,
    /// One whose process is gone, so that everything in it is an error.
    Dead,
    /// Any other file system, or no such folder.
    Other,
}

pub(crate) fn state(folder: &Path) -> State {
    match rustix::fs::statfs(folder) {
        Ok(found) if found.f_type as u32 == FUSE_MAGIC => State::Live,
        Err(Errno::NOTCONN | Errno::CONNABORTED) => State::Dead,
        _ => State::Other,
    }
}

/// Whether nothing is mounted on it.
pub(crate) fn is_bare(folder: &Path) -> bool {
    let device = |path: &Path| fs::metadata(path).map(|it| it.dev()).ok();
    device(folder).is_some_and(|own| Some(own) == device(&folder.join("..")))
}

/// Takes the top mount out of the tree. Whoever has a file of it open keeps that.
pub(crate) fn detach(folder: &Path) -> io::Result<()> {
    match rustix::mount::unmount(folder, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
        Err(Errno::PERM) => {
            let mut helper = Command::new("fusermount3");
            let done = helper.args(["-u", "-z", "--"]).arg(folder).stdin(Stdio::null()).output()?;
            let said =
                || io::Error::other(String::from_utf8_lossy(&done.stderr).trim().to_string());
            done.status.success().then_some(()).ok_or_else(said)
        }
        outcome => Ok(outcome?),
    }
}

/// Detaches every mount, and removes the folder if it is empty. Nothing in it is ever deleted.
pub(crate) fn remove(folder: &Path) {
    while detach(folder).is_ok() {}
    let _ = fs::remove_dir(folder);
}

/// Mounts FUSE on top of whatever is there, which only root may do. Containers that have bound the
/// mount below with `rslave` then see this one.
pub(crate) fn stack(
    folder: &Path,
    name: &str,
    allows_other: bool,
    is_read_only: bool,
) -> io::Result<OwnedFd> {
    #[expect(clippy::disallowed_methods, reason = "a device, not a file")]
    let device = File::options().read(true).write(true).open("/dev/fuse")?;
    let (fd, uid, gid) = (device.as_raw_fd(), geteuid().as_raw(), getegid().as_raw());
    let others = if allows_other { ",allow_other" } else { "" };
    let data =
        format!("fd={fd},rootmode=40000,user_id={uid},group_id={gid},default_permissions{others}");
    let mut flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOATIME;
    flags.set(MountFlags::RDONLY, is_read_only);
    rustix::mount::mount(name, folder, "fuse.forebay", flags, &*std::ffi::CString::new(data)?)?;
    rustix::mount::mount_change(folder, MountPropagationFlags::SHARED)?;
    Ok(device.into())
}

/// Makes a folder in which everything is an error, until something is mounted on top.
pub(crate) fn create_dead(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    stack(folder, "forebay", true, true).map(drop)
}
