//! Follows a program and its children with ptrace.
//!
//! A seccomp filter stops a thread only for calls that make, remove, rename or sync a file. Reading
//! never stops, and neither does writing unless it is to be counted.

mod call;
mod follow;
mod inspect;
mod journal;
mod moves;
mod nameless;
mod observer;
mod phases;
mod signals;
mod sys;
mod threads;
mod traced;
mod turns;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Instant, SystemTime};

use follow::{Followed, Follower};
use forebay_tiers::Config;
use journal::Journal;
use observer::Observer;
use phases::MOST_PHASES;
use rustix::process::{Resource, getrlimit, setrlimit};
use signals::Signals;
pub use traced::Traced;

use crate::Job;
use crate::document::VERSION;

/// What to trace.
pub struct Options {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The phase until the job marks another.
    pub phase: String,
    /// Whether every write is counted.
    pub exact: bool,
}

/// Runs the command until all its processes have ended. The caller has no other children.
pub fn trace(options: Options, config: &Config) -> io::Result<Traced> {
    let journal = Journal::create(config)?;
    let (start, started) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    let observer = Observer::new(journal, options.phase, start)?;
    let mut child = sys::Child::fork(&options.command, &call::filter(options.exact))?;
    let signals = Signals::catch()?;
    // The job has its own limit by now. The tracer holds a descriptor for each nameless file.
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
    child.seize().map_err(|error| {
        io::Error::other(format!(
            "ptrace is refused: {error}. A debugger or another trace may follow this process, or \
             the system may forbid it"
        ))
    })?;

    let Followed { mut observer, status, failure, passed } =
        Follower::new(child.id, observer, signals).run();
    let (status, program) = (ExitStatus::from_raw(status), options.command[0].to_string_lossy());
    let job = Job {
        version: VERSION,
        duration: observer.now(),
        exit_code: status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(0) as u8,
        exact: options.exact,
        unseen: failure.iter().cloned().chain(unseen(&observer, options.exact, passed)).collect(),
        phases: std::mem::take(&mut observer.phases.list),
        program: program.to_string(),
    };
    if let Some(error) = child.failure() {
        return Err(io::Error::new(
            error.kind(),
            CannotRun(format!("cannot run {program}: {error}")),
        ));
    }
    Ok(Traced { status, failure, job, observer, started: started.as_secs_f64() })
}

/// The cause within an error of [`trace`] if the command itself could not be started.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CannotRun(String);

/// Begins or ends a phase of the trace that follows this process. Without one it does nothing.
pub fn mark_phase(name: &str, begins: bool) {
    let _ = std::fs::remove_file(format!(
        "{}{}{name}",
        call::PHASE_MARK,
        if begins { '+' } else { '-' }
    ));
}

fn unseen(observer: &Observer, exact: bool, passed: u64) -> impl Iterator<Item = String> {
    let missed = observer.hidden_calls + passed;
    [
        (!exact, "bytes that are written over others in a file; --exact counts them".into()),
        (
            true,
            "how often bytes are stored through mmap or io_uring, and syncs by msync or sync"
                .into(),
        ),
        (true, "files that were open before the start, such as redirected output".into()),
        (
            true,
            "what daemons and servers write for the job, and the file system's own journal".into(),
        ),
        (
            observer.uses_io_uring,
            "this job has used io_uring, which can also make and remove files".into(),
        ),
        (
            missed > 0,
            format!("{missed} calls of this job, which hid its memory or served a file system"),
        ),
        (
            observer.phases.list.len() >= MOST_PHASES,
            format!("phases after the first {MOST_PHASES}"),
        ),
    ]
    .into_iter()
    .filter_map(|(applies, text)| applies.then_some(text))
}
