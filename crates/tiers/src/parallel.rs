//! Short bursts of work on threads that end with them, so that none is left over in a `fork`.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::lock;

/// Does `work` for each item on up to `threads` threads, this one included, and returns the results
/// in order. It stops at an error.
pub fn in_parallel<I: ExactSizeIterator + Send, T: Send, E: Send>(
    items: impl IntoIterator<IntoIter = I>,
    threads: usize,
    work: impl Fn(I::Item) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let items = items.into_iter();
    let helpers = threads.min(items.len()).saturating_sub(1);
    let (items, has_failed) = (Mutex::new(items.enumerate()), AtomicBool::new(false));
    let next = || lock(&items).next();
    let run = || {
        std::iter::from_fn(|| next().filter(|_| !has_failed.load(Relaxed)))
            .map(|(number, item)| Ok((number, work(item)?)))
            .collect::<Result<Vec<_>, E>>()
            .inspect_err(|_| has_failed.store(true, Relaxed))
    };
    let mut results = std::thread::scope(|scope| {
        // Where no more threads may be started, fewer do the work.
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, run).ok();
        let helpers: Vec<_> = (0..helpers).map_while(start).collect();
        let mut results = run()?;
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|it| std::panic::resume_unwind(it))?);
        }
        Ok(results)
    })?;
    results.sort_unstable_by_key(|(number, _)| *number);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
