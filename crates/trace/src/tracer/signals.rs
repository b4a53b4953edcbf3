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
const WAIT: Duration = Duration::from_millis(100);

struct State {
    signal: Signal,
    has_come: Arc<AtomicBool>,
    /// When it had last not come yet. Ticks can be far apart.
    absent_at: Instant,
    waits_since: Option<Instant>,
    reached_job: Option<Instant>,
}

/// Once it is dropped, signals end the tracer as they would any program.
pub(super) struct Signals {
    states: Vec<State>,
    is_over: Arc<AtomicBool>,
}

impl Signals {
    /// Only after the fork, so that the job inherits what was ignored before.
    pub fn catch() -> io::Result<Self> {
        let is_over = Arc::default();
        let catch = |signal: Signal| {
            let (has_come, absent_at) = (Arc::default(), Instant::now());
            signal_hook::flag::register_conditional_default(signal.as_raw(), Arc::clone(&is_over))?;
            signal_hook::flag::register(signal.as_raw(), Arc::clone(&has_come))?;
            Ok(State { signal, has_come, absent_at, waits_since: None, reached_job: None })
        };
        let states = PASSED_ON.into_iter().map(catch).collect::<io::Result<_>>()?;
        Ok(Self { states, is_over })
    }

    pub fn note_delivery(&mut self, number: i32) {
        let states = self.states.iter_mut().filter(|it| it.signal.as_raw() == number);
        states.for_each(|it| it.reached_job = Some(Instant::now()));
    }

    pub fn take_due(&mut self) -> Vec<Signal> {
        let now = Instant::now();
        let due = |it: &mut State| {
            match it.waits_since {
                None if it.has_come.swap(false, Relaxed) => it.waits_since = Some(now),
                None => it.absent_at = now,
                Some(_) => {}
            }
            it.waits_since.take_if(|since| now >= *since + WAIT)?;
            it.reached_job.is_none_or(|reached| reached + WAIT < it.absent_at).then_some(it.signal)
        };
        self.states.iter_mut().filter_map(due).collect()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}
