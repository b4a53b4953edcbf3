//! How many requests run at once: more for as long as the store answers as promptly as ever, fewer
//! when answers slow down, and half when it asks for a pause.

use std::cell::Cell;
use std::future::Future;
use std::sync::Mutex;
use std::time::Duration;

use forebay_tiers::lock;
use tokio::sync::Semaphore;

use crate::remote::{SIGNAL, Signal};

const FIRST: f64 = 32.0;
const FEWEST: f64 = 8.0;
/// Each takes a socket, and a process often may have only 1,024 descriptors.
const MOST: f64 = 256.0;
/// Latency varies this much on an idle store too.
const JITTER: Duration = Duration::from_millis(15);

pub(super) struct Limiter {
    /// Fair, so requests start in the order in which they will be needed.
    permits: Semaphore,
    state: Mutex<State>,
}

struct State {
    target: f64,
    issued: usize,
    promptest: Duration,
}

impl State {
    fn observe(&mut self, signal: Signal) {
        let change = match signal {
            // All running requests report one overload, which together halves the target.
            Signal::Throttled => -0.5,
            Signal::FirstByteAfter(latency) => {
                // It creeps up, so that one lucky answer is forgotten.
                self.promptest = latency.min(self.promptest.mul_f64(1.0005));
                if latency <= 2 * self.promptest + JITTER { 1.0 } else { -0.5 }
            }
        };
        self.target = (self.target + change).clamp(FEWEST, MOST);
    }
}

impl Limiter {
    pub fn new() -> Self {
        let state =
            State { target: FIRST, issued: FIRST as usize, promptest: Duration::from_secs(60) };
        Self { permits: Semaphore::new(state.issued), state: Mutex::new(state) }
    }

    pub async fn run<T>(&self, request: impl Future<Output = T>) -> T {
        let permit = self.permits.acquire().await.expect("the semaphore is never closed");
        let observed = async { (request.await, SIGNAL.with(Cell::get)) };
        let (outcome, signal) = SIGNAL.scope(Cell::new(None), observed).await;
        let mut state = lock(&self.state);
        signal.into_iter().for_each(|signal| state.observe(signal));
        let target = state.target as usize;
        if state.issued > target {
            permit.forget();
            state.issued -= 1;
        } else {
            self.permits.add_permits(target - state.issued);
            state.issued = target;
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The target after many requests to a store that serves `lanes` at a time in 50 ms each.
    fn settled(lanes: f64) -> f64 {
        let mut state = Limiter::new().state.into_inner().expect("it is new");
        state.observe(Signal::FirstByteAfter(Duration::from_millis(50)));
        for _ in 0..400 {
            let latency = Duration::from_millis(50).mul_f64((state.target / lanes).max(1.0));
            state.observe(Signal::FirstByteAfter(latency));
        }
        state.target
    }

    #[test]
    fn concurrency_follows_what_the_store_can_take() {
        assert_eq!(settled(10_000.0), MOST);
        assert!((40.0..120.0).contains(&settled(40.0)));
        assert!(settled(4.0) < 16.0);
    }
}
