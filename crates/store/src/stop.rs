//! Stopping work from another thread.

use tokio_util::sync::CancellationToken;

use crate::error::Cause;
use crate::process::runtime;

/// Ends the operations that were given it, from any thread.
#[derive(Clone, Default)]
pub struct Stop(CancellationToken);

impl Stop {
    /// Asks them to end.
    pub fn set(&self) {
        self.0.cancel();
    }

    /// Whether they have been asked to.
    pub fn is_set(&self) -> bool {
        self.0.is_cancelled()
    }

    /// One that this one sets too, but not the other way round.
    pub(crate) fn child(&self) -> Self {
        Self(self.0.child_token())
    }

    pub(crate) fn check(&self) -> Result<(), Cause> {
        if self.is_set() { Err(Cause::stopped()) } else { Ok(()) }
    }

    pub(crate) async fn unless_set<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.0.run_until_cancelled(work).await
    }

    /// Waits for `work`, unless it is stopped first.
    pub(crate) fn block_on<T>(
        &self,
        work: impl Future<Output = Result<T, Cause>>,
    ) -> Result<T, Cause> {
        runtime().block_on(self.unless_set(work)).unwrap_or_else(|| Err(Cause::stopped()))
    }
}
