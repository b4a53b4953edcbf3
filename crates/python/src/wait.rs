//! Long waits that Ctrl-C can end.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use forebay_store::Stop;
use pyo3::prelude::*;

/// How long a wait goes without looking for Ctrl-C.
pub(crate) const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Runs `work` on another thread, so that Ctrl-C works even on a file system that hangs.
pub(crate) fn interruptible<T: Send + 'static>(
    py: Python,
    work: impl FnOnce(&Stop) -> T + Send + 'static,
) -> PyResult<T> {
    let ((sender, mut receiver), stop) = (channel(), Stop::default());
    let its_stop = stop.clone();
    // Filters are parsed and evaluated by recursion.
    std::thread::Builder::new()
        .stack_size(8 << 20)
        .spawn(move || sender.send(work(&its_stop)).is_ok())?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SIGNAL_INTERVAL)) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Timeout) => py.check_signals().inspect_err(|_| stop.set())?,
            Err(RecvTimeoutError::Disconnected) => panic!("a thread of Forebay's has panicked"),
        }
    }
}
