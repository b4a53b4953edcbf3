//! The system calls that the tracer looks at, and the seccomp filter that stops for just those.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter};

use super::sys::{self, Tid};

/// Removing this, a sign and a name always fails, so outside a trace a mark does nothing.
pub(super) const PHASE_MARK: &str = "/dev/null/forebay-phase/";
const WRITING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
/// The kernel's `AUDIT_ARCH_*`. Calls of any other kind, such as 32-bit ones, pass unseen.
#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// libc does not name it on Arm.
const SYS_RENAMEAT: i64 = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// Paths lead to the same file from the tracer as the call's own did from its thread.
pub(super) enum Call {
    /// A memfd has no path.
    Open {
        path: Option<PathBuf>,
        flags: i32,
    },
    Unlink(PathBuf),
    Rename {
        from: PathBuf,
        to: PathBuf,
        exchanges: bool,
    },
    Link(PathBuf),
    Truncate {
        path: PathBuf,
        size: u64,
    },
    Sync(PathBuf),
    Write(PathBuf),
    Hint(PathBuf, u8),
    Phase {
        name: String,
        begins: bool,
    },
    IoUring,
}

/// When a call is trapped: always, or by one of its arguments.
#[derive(Clone, Copy)]
enum When {
    Always,
    AnyBit(u32, i32),
    Equal(u32, i32),
    /// Only if every write is to be counted.
    Counting,
}

type Decode = fn(&Arguments) -> io::Result<Call>;

#[rustfmt::skip]
const CALLS: &[(i64, When, Decode)] = &[
    (libc::SYS_openat, When::AnyBit(2, WRITING), |it| open(it.path_at(0)?, it.values[2])),
    (libc::SYS_openat2, When::Always, |it| open(it.path_at(0)?, it.number_at(2)?)),
    (libc::SYS_memfd_create, When::Always, |_| Ok(Call::Open { path: None, flags: libc::O_TMPFILE })),
    (libc::SYS_unlinkat, When::Always, |it| it.path_at(0).map(unlink)),
    (SYS_RENAMEAT, When::Always, |it| rename(it.path_at(0)?, it.path_at(2)?, 0)),
    (libc::SYS_renameat2, When::Always, |it| rename(it.path_at(0)?, it.path_at(2)?, it.values[4])),
    (libc::SYS_linkat, When::Always, |it| it.path_at(2).map(Call::Link)),
    (libc::SYS_truncate, When::Always, |it| Ok(Call::Truncate { path: it.path(0)?, size: it.values[1] })),
    (libc::SYS_ftruncate, When::Always, |it| Ok(Call::Truncate { path: it.file(0), size: it.values[1] })),
    (libc::SYS_fsync, When::Always, |it| Ok(Call::Sync(it.file(0)))),
    (libc::SYS_fdatasync, When::Always, |it| Ok(Call::Sync(it.file(0)))),
    (libc::SYS_fcntl, When::Equal(1, forebay_tiers::SET_LIFETIME_HINT), |it| Ok(Call::Hint(it.file(0), it.number_at(2)? as u8))),
    (libc::SYS_io_uring_setup, When::Always, |_| Ok(Call::IoUring)),
    (libc::SYS_write, When::Counting, |it| Ok(Call::Write(it.file(0)))),
    (libc::SYS_pwrite64, When::Counting, |it| Ok(Call::Write(it.file(0)))),
    (libc::SYS_writev, When::Counting, |it| Ok(Call::Write(it.file(0)))),
    (libc::SYS_pwritev, When::Counting, |it| Ok(Call::Write(it.file(0)))),
    (libc::SYS_pwritev2, When::Counting, |it| Ok(Call::Write(it.file(0)))),
    (libc::SYS_sendfile, When::Counting, |it| Ok(Call::Write(it.file(0)))),
    (libc::SYS_copy_file_range, When::Counting, |it| Ok(Call::Write(it.file(2)))),
    (libc::SYS_splice, When::Counting, |it| Ok(Call::Write(it.file(2)))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, When::AnyBit(1, WRITING), |it| open(it.path(0)?, it.values[1])),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, When::Always, |it| open(it.path(0)?, (libc::O_CREAT | libc::O_TRUNC) as u64)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, When::Always, |it| it.path(0).map(unlink)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, When::Always, |it| rename(it.path(0)?, it.path(1)?, 0)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, When::Always, |it| it.path(1).map(Call::Link)),
];

fn open(path: PathBuf, flags: u64) -> io::Result<Call> {
    match flags as i32 {
        // The filter cannot read the flags of `openat2`.
        flags if flags & WRITING == 0 => Err(io::ErrorKind::InvalidInput.into()),
        flags => Ok(Call::Open { path: Some(path), flags }),
    }
}

fn unlink(path: PathBuf) -> Call {
    match path.to_string_lossy().split_once(PHASE_MARK) {
        Some((_, mark)) => {
            Call::Phase { name: mark.chars().skip(1).collect(), begins: mark.starts_with('+') }
        }
        None => Call::Unlink(path),
    }
}

fn rename(from: PathBuf, to: PathBuf, flags: u64) -> io::Result<Call> {
    Ok(Call::Rename { from, to, exchanges: flags as u32 & libc::RENAME_EXCHANGE != 0 })
}

/// The call that a thread has stopped before.
pub(super) fn decode(tid: Tid) -> io::Result<Call> {
    let (number, values) = sys::call(tid)?;
    let (.., decode) = CALLS.iter().find(|it| it.0 == number).ok_or(io::ErrorKind::InvalidInput)?;
    decode(&Arguments { tid, values })
}

pub(super) fn filter(counts_writes: bool) -> Vec<sock_filter> {
    let step = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    // The kernel's `seccomp_data` has the number at 0, the architecture at 4, and arguments from 16.
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let [allow, trap] =
        [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_TRACE].map(|it| step(BPF_RET, it, 0, 0));
    let test = |kind, argument: u32, value: i32| {
        vec![load(16 + 8 * argument), step(BPF_JMP | kind, value as u32, 0, 1), trap, allow]
    };
    let mut program = vec![load(4), step(BPF_JMP | BPF_JEQ, ARCHITECTURE, 1, 0), allow, load(0)];
    for &(number, when, _) in CALLS {
        let body = match when {
            When::Counting if !counts_writes => continue,
            When::Always | When::Counting => vec![trap],
            When::AnyBit(argument, bits) => test(BPF_JSET, argument, bits),
            When::Equal(argument, value) => test(BPF_JEQ, argument, value),
        };
        program.push(step(BPF_JMP | BPF_JEQ, number as u32, 0, body.len() as u8));
        program.extend(body);
    }
    program.push(allow);
    program
}

pub(super) fn descriptor(tid: Tid, number: i32) -> PathBuf {
    format!("/proc/{tid}/fd/{number}").into()
}

struct Arguments {
    tid: Tid,
    values: [u64; 6],
}

impl Arguments {
    fn file(&self, argument: usize) -> PathBuf {
        descriptor(self.tid, self.values[argument] as i32)
    }

    fn number_at(&self, argument: usize) -> io::Result<u64> {
        let mut bytes = [0; size_of::<u64>()];
        sys::read_memory(self.tid, self.values[argument], &mut bytes)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    fn path(&self, argument: usize) -> io::Result<PathBuf> {
        self.resolve(AT_FDCWD, self.values[argument])
    }

    /// A folder's descriptor, and the path that follows it.
    fn path_at(&self, argument: usize) -> io::Result<PathBuf> {
        self.resolve(self.values[argument] as i32, self.values[argument + 1])
    }

    fn resolve(&self, folder: i32, address: u64) -> io::Result<PathBuf> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        let read = sys::read_memory(self.tid, address, &mut buffer)?;
        let text = buffer[..read].split(|&it| it == 0).next().unwrap_or_default();
        let (path, thread) = (Path::new(OsStr::from_bytes(text)), format!("/proc/{}", self.tid));
        // Followed from here, these links would lead to the tracer's own descriptors.
        let own = [
            ("/proc/self", ""),
            ("/dev/fd", "/fd"),
            ("/dev/stdout", "/fd/1"),
            ("/dev/stderr", "/fd/2"),
        ];
        let (mut start, rest) =
            match own.iter().find_map(|it| Some((it.1, path.strip_prefix(it.0).ok()?))) {
                Some((start, rest)) => (PathBuf::from(thread + start), rest),
                None if path.is_absolute() => {
                    ((thread + "/root").into(), Path::new(OsStr::from_bytes(&text[1..])))
                }
                None if folder == AT_FDCWD => ((thread + "/cwd").into(), path),
                None => (descriptor(self.tid, folder), path),
            };
        if !rest.as_os_str().is_empty() {
            start.as_mut_os_string().extend([OsStr::new("/"), rest.as_os_str()]);
        }
        Ok(start)
    }
}
