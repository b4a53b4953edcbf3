//! The loop that answers the job's stops, and the ticks beside it.
//!
//! If this thread died the kernel would kill the job, so no failure of the tracer's own may end it:
//! after one, the job runs on unobserved.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use forebay_tiers::lock;
use rustix::process::{Pid, Signal, kill_process};

use super::call::{self, Call};
use super::observer::{Observer, Pending};
use super::signals::Signals;
use super::sys::{self, Stop, Tid};
use super::turns::Turns;

const CLOSELY: Duration = Duration::from_micros(400);
const LONG_RUN: u32 = 32;
const TICK: Duration = Duration::from_millis(30);
/// How long the command's children may outlive it before the user is told.
const LINGERING: Duration = Duration::from_secs(2);
/// A look at a file that takes this long may be waiting for the job's own file system.
const STUCK: Duration = Duration::from_millis(100);

pub(super) struct Follower {
    command: Tid,
    observer: Mutex<Observer>,
    signals: Mutex<Signals>,
    /// The command's status, and since when it is known.
    ended: OnceLock<(i32, Instant)>,
    failure: OnceLock<String>,
    serves_fuse: AtomicBool,
    is_done: AtomicBool,
}

pub(super) struct Followed {
    pub observer: Observer,
    pub status: i32,
    pub failure: Option<String>,
    /// Calls that were let through unseen.
    pub passed: u64,
}

/// Stops that came while the tracer was stuck, or had to wait for their turn.
#[derive(Default)]
struct Backlog {
    stops: VecDeque<(Tid, Stop)>,
    passed: u64,
}

/// Waking an idle core takes longer than a call does, so in a long run of stops the tracer does not
/// sleep. `run` counts those that have followed each other closely.
fn next_stop(run: &mut u32) -> Option<(Tid, Stop)> {
    let start = Instant::now();
    while *run > LONG_RUN && start.elapsed() < CLOSELY / 4 {
        match sys::wait(false) {
            None => thread::yield_now(),
            stop => return stop,
        }
    }
    let stop = sys::wait(true);
    *run = if start.elapsed() < CLOSELY { run.saturating_add(1) } else { 0 };
    stop
}

fn before_call(observer: &mut Observer, call: io::Result<Call>) -> io::Result<Option<Pending>> {
    match call {
        Ok(call) => observer.before(call),
        Err(error) if error.raw_os_error() == Some(libc::EIO) => {
            Err(io::Error::other("it needs Linux 5.3 or later"))
        }
        Err(error) => {
            observer.hidden_calls += u64::from(error.kind() == io::ErrorKind::PermissionDenied);
            Ok(None)
        }
    }
}

impl Follower {
    pub fn new(command: Tid, mut observer: Observer, signals: Signals) -> Self {
        observer.threads.reset(command);
        let (ended, failure, serves_fuse, is_done) = Default::default();
        let (observer, signals) = (observer.into(), signals.into());
        Self { command, observer, signals, ended, failure, serves_fuse, is_done }
    }

    /// Returns once every process of the job has ended.
    pub fn run(self) -> Followed {
        let passed = thread::scope(|scope| {
            let ticks = scope.spawn(|| self.tick());
            let passed = self.answer();
            self.is_done.store(true, Relaxed);
            ticks.thread().unpark();
            passed
        });
        self.observe(Observer::finish);
        let observer = self.observer.into_inner().unwrap_or_else(PoisonError::into_inner);
        let status = self.ended.get().map_or(0, |it| it.0);
        Followed { observer, status, failure: self.failure.into_inner(), passed }
    }

    fn answer(&self) -> u64 {
        let (mut pending, mut backlog) = (HashMap::new(), Backlog::default());
        let (mut turns, mut run) = (Turns::default(), 0);
        while let Some((tid, stop)) = backlog.stops.pop_front().or_else(|| next_stop(&mut run)) {
            match stop {
                Stop::BeforeCall => {
                    let call = call::decode(tid);
                    // A file system's daemon may need the very name that its client holds.
                    let takes_turns = !self.serves_fuse.load(Relaxed);
                    if takes_turns && call.as_ref().is_ok_and(|call| !turns.take(tid, call)) {
                        continue;
                    }
                    let next = self.look(&mut backlog, |observer| before_call(observer, call));
                    if let Some(next) = next.flatten() {
                        pending.insert(tid, next);
                        sys::step(tid);
                        continue;
                    }
                }
                Stop::AfterCall => {
                    if let (Some(call), outcome) = (pending.remove(&tid), sys::outcome(tid)) {
                        self.look(&mut backlog, |observer| observer.after(tid, call, outcome));
                    }
                }
                Stop::Forked => {
                    sys::other_thread(tid)
                        .into_iter()
                        .for_each(|it| lock(&self.observer).threads.reset(it));
                }
                Stop::Executed => {
                    let threads = &mut lock(&self.observer).threads;
                    // The thread that had this id is gone, and its end is never reported.
                    pending.remove(&tid);
                    sys::other_thread(tid).into_iter().for_each(|it| threads.remove(it));
                    threads.reset(tid);
                }
                Stop::Ended(status) => {
                    if let Some(call) = pending.remove(&tid) {
                        self.look(&mut backlog, |observer| observer.after(tid, call, None));
                    }
                    lock(&self.observer).threads.remove(tid);
                    if tid == self.command {
                        self.ended.get_or_init(|| (status, Instant::now()));
                    }
                }
                Stop::Signal(number) => self.note_signal(tid, number),
                Stop::Suspended | Stop::Other => {}
            }
            sys::resume(tid, stop);
            backlog.stops.extend(turns.release(tid).into_iter().map(|it| (it, Stop::BeforeCall)));
        }
        backlog.passed
    }

    /// A signal that the command gets from somebody else is not to be passed on as well.
    fn note_signal(&self, tid: Tid, number: i32) {
        let process = || lock(&self.observer).threads.process(tid).map(|it| it.id);
        if sys::sender(tid) != Some(std::process::id() as Tid) && process() == Some(self.command) {
            lock(&self.signals).note_delivery(number);
        }
    }

    /// Looks at the job's files. If the job serves a file system itself, its daemon may have to get
    /// past the tracer before that look can end.
    fn look<T: Send>(
        &self,
        backlog: &mut Backlog,
        work: impl FnOnce(&mut Observer) -> io::Result<T> + Send,
    ) -> Option<T> {
        if !self.serves_fuse.load(Relaxed) {
            return self.observe(work);
        }
        thread::scope(|scope| {
            let (done, outcome) = std::sync::mpsc::channel();
            thread::Builder::new()
                .spawn_scoped(scope, move || done.send(self.observe(work)))
                .ok()?;
            let mut patience = STUCK;
            loop {
                if let Ok(outcome) = outcome.recv_timeout(patience) {
                    return outcome;
                }
                patience = Duration::from_millis(1);
                let stops: Vec<_> = backlog
                    .stops
                    .drain(..)
                    .chain(std::iter::from_fn(|| sys::wait(false)))
                    .collect();
                for (tid, stop) in stops {
                    backlog.passed += u64::from(matches!(stop, Stop::BeforeCall | Stop::AfterCall));
                    sys::resume(tid, stop);
                    backlog.stops.extend(matches!(stop, Stop::Ended(_)).then_some((tid, stop)));
                }
            }
        })
    }

    fn observe<T>(&self, work: impl FnOnce(&mut Observer) -> io::Result<T>) -> Option<T> {
        if self.failure.get().is_some() {
            return None;
        }
        let mut observer = lock(&self.observer);
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut observer)));
        self.serves_fuse.store(observer.serves_fuse, Relaxed);
        let cause = match outcome {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(error)) if error.raw_os_error().is_none() => error.to_string(),
            Ok(Err(error)) => format!("its journal in the checkpoint tier has failed: {error}"),
            Err(_) => "the tracer has crashed".into(),
        };
        self.failure
            .get_or_init(|| format!("the trace ends at {:.1} s, as {cause}", observer.now()));
        None
    }

    fn tick(&self) {
        let (mut pause, mut has_told, mut has_signalled_since) = (TICK, false, false);
        while !self.is_done.load(Relaxed) {
            thread::park_timeout(pause);
            let start = Instant::now();
            self.observe(Observer::tick);
            // Thousands of nameless files must not take a core.
            pause = TICK.max(10 * start.elapsed()).min(LINGERING);
            let (due, ended) = (lock(&self.signals).take_due(), self.ended.get());
            let rest = || lock(&self.observer).threads.processes();
            if !has_told && ended.is_some_and(|it| it.1.elapsed() > LINGERING) {
                has_told = true;
                let _ = writeln!(
                    io::stderr(),
                    "forebay: the command has ended; waiting for the processes {:?} that it left. \
                     Ctrl-C interrupts them, and a second one kills them.",
                    Vec::from_iter(rest())
                );
            }
            for signal in due {
                let is_insisting =
                    has_signalled_since && [Signal::INT, Signal::TERM].contains(&signal);
                has_signalled_since = has_told;
                let targets = if ended.is_some() { rest() } else { [self.command].into() };
                for target in targets.into_iter().filter_map(Pid::from_raw) {
                    let _ = kill_process(target, if is_insisting { Signal::KILL } else { signal });
                }
            }
        }
    }
}
