//! Passes the tracer's signals on to the job.
//!
//! A terminal or a scheduler signals the whole group, and then the job must not get a second one. So
//! a signal waits a moment, and is dropped if the job has got the same from somebody else.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::Signal;

const PASSED_ON: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
];
const WAIT: Duration = Duration::from_millis(60);

struct State {
    signal: Signal,
    has_come: Arc<AtomicBool>,
    waits_since: Option<Instant>,
    reached_job: Option<Instant>,
}

pub(super) struct Signals(Vec<State>);

impl Signals {
    /// Only after the fork, so that the job inherits what was ignored before.
    pub fn catch() -> io::Result<Self> {
        let catch = |signal: Signal| {
            let has_come = Arc::default();
            signal_hook::flag::register(signal.as_raw(), Arc::clone(&has_come))?;
            Ok(State { signal, has_come, waits_since: None, reached_job: None })
        };
        PASSED_ON.into_iter().map(catch).collect::<io::Result<_>>().map(Self)
    }

    pub fn note_delivery(&mut self, number: i32) {
        let states = self.0.iter_mut().filter(|it| it.signal.as_raw() == number);
        states.for_each(|it| it.reached_job = Some(Instant::now()));
    }

    pub fn take_due(&mut self) -> Vec<Signal> {
        let due = |it: &mut State| {
            if it.waits_since.is_none() && it.has_come.swap(false, Relaxed) {
                it.waits_since = Some(Instant::now());
            }
            let since = it.waits_since.take_if(|since| since.elapsed() >= WAIT)?;
            it.reached_job.is_none_or(|reached| reached + 2 * WAIT < since).then_some(it.signal)
        };
        self.0.iter_mut().filter_map(due).collect()
    }
}
