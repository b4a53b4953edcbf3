//! The calls of ptrace and seccomp.
#![allow(unsafe_code)]

use std::ffi::{CString, OsString, c_int, c_uint};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;

/// A thread's id. A process has that of its first thread.
pub(super) type Tid = libc::pid_t;

const OPTIONS: c_int = libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    // Without a tracer, every call that the filter traps would fail.
    | libc::PTRACE_O_EXITKILL;
const GET_SYSCALL_INFO: c_uint = 0x420e;

/// Why a thread has come to the tracer's notice.
#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    /// With its status as `waitpid` gives it.
    Ended(c_int),
    BeforeCall,
    AfterCall,
    Forked,
    Executed,
    /// Its process is stopped, as by Ctrl-Z.
    Suspended,
    Signal(c_int),
    Other,
}

/// A child that waits to run its program.
pub(super) struct Child {
    pub id: Tid,
    go: PipeWriter,
    failure: PipeReader,
}

impl Child {
    pub fn fork(command: &[OsString], filter: &[libc::sock_filter]) -> io::Result<Self> {
        let words = command.iter().map(|it| CString::new(it.as_bytes()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let argv: Vec<_> = words.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect();
        let program =
            libc::sock_fprog { len: filter.len() as _, filter: filter.as_ptr().cast_mut() };
        let ((mut wait, go), (failure, report)) = (io::pipe()?, io::pipe()?);
        // SAFETY: the child only makes system calls, on memory that was prepared above.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(go);
                let is_traced = wait.read_exact(&mut [0]).is_ok();
                // SAFETY: `program` and `argv` point to live data, and `argv` ends in null.
                unsafe {
                    // Some kernels would slow the job down with defences meant for sandboxes.
                    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
                    let mode = libc::SECCOMP_SET_MODE_FILTER;
                    let install = || libc::syscall(libc::SYS_seccomp, mode, flags, &program) == 0;
                    let give_up_setuid = || libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
                    // Rust and Python ignore these for themselves.
                    libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                    libc::signal(libc::SIGXFSZ, libc::SIG_DFL);
                    if is_traced && (install() || give_up_setuid() && install()) {
                        libc::execvp(argv[0], argv.as_ptr());
                    }
                    let errno = *libc::__errno_location();
                    libc::write(report.as_raw_fd(), (&raw const errno).cast(), size_of::<c_int>());
                    libc::_exit(if errno == libc::ENOENT { 127 } else { 126 })
                }
            }
            id => Ok(Self { id, go, failure }),
        }
    }

    /// Makes the calling thread its tracer, and lets it run.
    pub fn seize(&mut self) -> io::Result<()> {
        request(libc::PTRACE_SEIZE as _, self.id, OPTIONS as usize)?;
        io::Write::write_all(&mut self.go, &[0])
    }

    /// Why it could not run its program. Only once it has ended.
    pub fn failure(mut self) -> Option<io::Error> {
        let mut errno = [0; size_of::<c_int>()];
        self.failure.read_exact(&mut errno).ok()?;
        Some(io::Error::from_raw_os_error(c_int::from_ne_bytes(errno)))
    }
}

/// None once no thread is left, or if `blocks` is false and none has stopped.
pub(super) fn wait(blocks: bool) -> Option<(Tid, Stop)> {
    let (mut status, flags) = (0, libc::__WALL | if blocks { 0 } else { libc::WNOHANG });
    let tid = loop {
        // SAFETY: `status` is a live integer.
        match unsafe { libc::waitpid(-1, &mut status, flags) } {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            ..=0 => return None,
            tid => break tid,
        }
    };
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Ended(status),
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::AfterCall,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_SECCOMP, _) => Stop::BeforeCall,
        (libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE, _) => {
            Stop::Forked
        }
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Stop::Suspended,
        _ => Stop::Other,
    };
    Some((tid, stop))
}

/// Lets a thread go on as if it had not stopped. This fails only if it was killed meanwhile.
pub(super) fn resume(tid: Tid, stop: Stop) {
    let _ = match stop {
        Stop::Ended(_) => return,
        Stop::Suspended => request(libc::PTRACE_LISTEN as _, tid, 0),
        Stop::Signal(signal) => request(libc::PTRACE_CONT as _, tid, signal as usize),
        _ => request(libc::PTRACE_CONT as _, tid, 0),
    };
}

/// Lets a thread make its call, and stops it again after that.
pub(super) fn step(tid: Tid) {
    let _ = request(libc::PTRACE_SYSCALL as _, tid, 0);
}

/// Only for requests whose data is a plain number.
fn request(request: c_uint, tid: Tid, data: usize) -> io::Result<()> {
    // SAFETY: the kernel reads and writes no memory of ours for these.
    match unsafe { libc::ptrace(request as _, tid, 0usize, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// As large as a `siginfo_t`, the largest of the answers.
fn query(request: c_uint, tid: Tid) -> Option<[u64; 16]> {
    let mut answer = [0u64; 16];
    // SAFETY: each of our queries writes at most the bytes of `answer`.
    let outcome = unsafe { libc::ptrace(request as _, tid, size_of_val(&answer), &raw mut answer) };
    (outcome != -1).then_some(answer)
}

/// The number and the arguments of the call that a thread is about to make.
pub(super) fn call(tid: Tid) -> io::Result<(i64, [u64; 6])> {
    let [_, _, _, number, arguments @ .., _, _, _, _, _, _] =
        query(GET_SYSCALL_INFO, tid).ok_or_else(io::Error::last_os_error)?;
    Ok((number as i64, arguments))
}

/// What the call has returned, unless it has failed.
pub(super) fn outcome(tid: Tid) -> Option<u64> {
    query(GET_SYSCALL_INFO, tid).map(|it| it[3]).filter(|&it| it as i64 >= 0)
}

/// The new thread after a fork, or the thread's former id after an exec.
pub(super) fn other_thread(tid: Tid) -> Option<Tid> {
    query(libc::PTRACE_GETEVENTMSG as _, tid).map(|it| it[0] as Tid)
}

/// Who has sent the signal that a thread is about to get.
pub(super) fn sender(tid: Tid) -> Option<Tid> {
    query(libc::PTRACE_GETSIGINFO as _, tid).map(|it| bytemuck::cast_slice::<_, Tid>(&it)[4])
}

/// Fills as much of `buffer` as the thread has mapped at `address`.
pub(super) fn read_memory(tid: Tid, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let ours = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let theirs = libc::iovec { iov_base: address as _, iov_len: buffer.len() };
    // SAFETY: the kernel writes only within `buffer`.
    let read = unsafe { libc::process_vm_readv(tid, &ours, 1, &theirs, 1, 0) };
    usize::try_from(read).map_err(|_| io::Error::last_os_error())
}
