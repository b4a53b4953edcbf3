//! Turns the coming positions into requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forebay_tiers::lock;

use super::request::Request;
use super::{HITS_BEFORE_SLEEP, Planned, Shared};
use crate::{Piece, Reader};

pub(super) const MOST_AHEAD: usize = 8192;
const ROUND_POSITIONS: usize = 256;
const ROUND_BYTES: u64 = 4 << 20;
/// A request costs about as much time as this many bytes, so tiny pieces are fetched in such spans.
const NEIGHBOURHOOD: u64 = 128 << 10;
/// Enough for the headers and small members between two samples of a tar.
const SMALL_GAP: u64 = 4096;
const LARGEST_MERGE: u64 = 1 << 20;

pub(super) struct Planner {
    shared: Arc<Shared>,
    reader: Reader,
    hits: usize,
    /// The neighbourhoods that are on their way, by object and number.
    neighbourhoods: HashMap<(u32, u64), Arc<Request>>,
}

impl Planner {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            reader: Reader::new(shared.source.clone()),
            shared,
            hits: 0,
            neighbourhoods: HashMap::new(),
        }
    }

    pub fn run(mut self) {
        self.shared.window.set_planner();
        let end = self.shared.order.positions().end;
        while !self.shared.stop.is_set() {
            // Only between rounds: what has arrived by now is sure to be found in the cache.
            self.neighbourhoods.retain(|_, request| !request.is_done());
            let Some(start) = self.next_round() else {
                std::thread::park_timeout(std::time::Duration::from_millis(250));
                continue;
            };
            let (cursor, requests) = self.plan(start, end.min(start + ROUND_POSITIONS));
            let mut state = lock(&self.shared.state);
            state.requests.extend(requests);
            state.cursor = cursor;
            if self.hits >= HITS_BEFORE_SLEEP && cursor >= state.asked || cursor >= end {
                (state.is_planning, self.hits) = (false, 0);
            }
            drop(state);
            self.shared.planned.notify_all();
            if cursor >= end {
                return;
            }
        }
    }

    /// Where to go on, if it is time to.
    fn next_round(&self) -> Option<usize> {
        let mut state = lock(&self.shared.state);
        let (cursor, asked, window) = (state.cursor, state.asked, &self.shared.window);
        if cursor < asked && window.is_over_limit() {
            // The memory is held for positions that the readers have passed over.
            state.requests.retain(|_, request| !request.is_done());
        }
        let has_room = window.has_room() && cursor < asked + MOST_AHEAD;
        (state.is_planning && (cursor < asked || has_room)).then_some(cursor)
    }

    /// Starts the requests for some of `start..end`, and returns where it stopped.
    fn plan(&mut self, start: usize, end: usize) -> (usize, Vec<(usize, Arc<Request>)>) {
        let (mut position, mut bytes, mut missing, mut requests) =
            (start, 0, Vec::new(), Vec::new());
        while position < end && bytes < ROUND_BYTES {
            self.hits += 1;
            if let Some(planned) = self.shared.order.piece(position)
                && !self.reader.is_cached(planned.piece)
            {
                self.hits = 0;
                match self.with_neighbours(planned, &mut bytes) {
                    Some(request) => requests.push((position, request)),
                    None => missing.push((position, planned)),
                }
                bytes += planned.piece.len;
            }
            position += 1;
        }
        missing.sort_by_key(|(_, planned)| (planned.piece.object, planned.piece.offset));
        let mut runs = merge(&missing);
        runs.sort_by_key(|run| run.iter().map(|it| it.0).min());
        for run in runs {
            let request = Request::start(&self.shared, run.iter().map(|it| it.1.piece).collect());
            requests.extend(run.iter().map(|it| (it.0, request.clone())));
        }
        (position, requests)
    }

    fn with_neighbours(&mut self, planned: Planned, bytes: &mut u64) -> Option<Arc<Request>> {
        let Piece { object, offset, .. } = planned.piece;
        let number = offset / NEIGHBOURHOOD;
        if let Some(request) = self.neighbourhoods.get(&(object, number)) {
            return Some(request.clone());
        }
        if self.shared.source.cache.is_none() || self.shared.cache_is_full.load(Relaxed) {
            return None;
        }
        let span = number * NEIGHBOURHOOD..(number + 1) * NEIGHBOURHOOD;
        let pieces = Some(self.shared.order.neighbours(planned, span)).filter(|it| it.len() > 1)?;
        *bytes += NEIGHBOURHOOD;
        let request = Request::start(&self.shared, pieces);
        self.neighbourhoods.insert((object, number), request.clone());
        Some(request)
    }
}

impl Drop for Planner {
    /// Readers then fetch for themselves, and so learn why it has ended.
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        (state.cursor, state.is_planning) = (usize::MAX, false);
        self.shared.planned.notify_all();
    }
}

/// Cuts sorted pieces into runs whose gaps are worth fetching.
fn merge(sorted: &[(usize, Planned)]) -> Vec<&[(usize, Planned)]> {
    let mut len = 0;
    let joins = |(_, a): &(_, Planned), (_, b): &(_, Planned)| {
        let gap = b.piece.offset.saturating_sub(a.piece.range().end);
        let is_near = gap <= b.piece.len / 16 || gap <= SMALL_GAP && a.rank.abs_diff(b.rank) <= 1;
        len += a.piece.len + gap;
        let joins =
            a.piece.object == b.piece.object && is_near && len + b.piece.len <= LARGEST_MERGE;
        len *= u64::from(joins);
        joins
    };
    sorted.chunk_by(joins).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_lengths(pieces: &[(u32, u64, u64, usize)]) -> Vec<usize> {
        let planned = |&(object, offset, len, rank)| {
            (0, Planned { piece: Piece { object, offset, len, keep: true }, rank })
        };
        merge(&pieces.iter().map(planned).collect::<Vec<_>>()).iter().map(|run| run.len()).collect()
    }

    #[test]
    fn only_worthless_or_slight_gaps_are_fetched() {
        assert_eq!(run_lengths(&[(0, 0, 900, 0), (0, 2560, 900, 1), (1, 3500, 900, 2)]), [2, 1]);
        assert_eq!(run_lengths(&[(0, 0, 900, 0), (0, 2700, 900, 3)]), [1, 1]);
        assert_eq!(run_lengths(&[(0, 0, 99_000, 0), (0, 104_000, 99_000, 3)]), [2]);
    }

    #[test]
    fn requests_stay_short_enough_to_run_side_by_side() {
        let pieces: Vec<_> = (0..7).map(|n| (0, n * 300_000, 300_000, n as usize)).collect();
        assert_eq!(run_lengths(&pieces), [3, 3, 1]);
    }
}
