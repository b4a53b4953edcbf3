//! Cuts an epoch into steps, and deals each step's samples to the ranks.
//!
//! A step is a run of positions, so its samples do not depend on the number of ranks. Every rank
//! works out the whole step and keeps its own part, which is why ranks need not talk.

use std::ops::Range;
use std::sync::Arc;

use crate::{EpochOrder, Random};

/// How an epoch is shared. All ranks must agree on everything but `rank`.
#[derive(Clone, Debug)]
pub struct Split {
    /// Whose part this is.
    pub rank: usize,
    /// For each rank its node, a number below the count of ranks.
    pub nodes: Arc<[usize]>,
    /// Whether some ranks may take one step less than others.
    pub uneven: bool,
}

impl Default for Split {
    fn default() -> Self {
        Self { rank: 0, nodes: [0].into(), uneven: false }
    }
}

impl Split {
    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.nodes.len()
    }

    /// Whether all ranks share one node cache.
    pub fn is_one_node(&self) -> bool {
        self.nodes.iter().all(|&node| node == self.nodes[0])
    }
}

/// How near to its home a sample is dealt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Home {
    /// To another node, which should not cache it.
    Away,
    /// To another rank of its node.
    Node,
    /// To its own rank.
    Rank,
}

/// A sample in a rank's batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dealt {
    /// In the epoch of all ranks.
    pub position: u64,
    /// Its number.
    pub sample: u64,
    /// Whether it is at home.
    pub home: Home,
}

/// The steps from some position to the end of an epoch.
#[derive(Clone, Debug)]
pub struct Deal {
    split: Split,
    step_size: u64,
    positions: Range<u64>,
    /// What the last step takes from the one before, so that no rank is empty.
    borrowed: u64,
    left_out: u64,
}

impl Deal {
    /// `positions` are those that have not been handed out yet.
    pub fn new(
        mut positions: Range<u64>,
        batch_size: usize,
        drop_last: bool,
        split: Split,
    ) -> Self {
        let (ranks, step_size) = (split.ranks() as u64, batch_size as u64 * split.ranks() as u64);
        let count = positions.end - positions.start;
        let (rest, mut borrowed, mut left_out) = (count % step_size, 0, 0);
        if drop_last {
            positions.end -= rest;
        } else if (1..ranks).contains(&rest) && !split.uneven {
            match batch_size > 1 && count > step_size {
                true => borrowed = ranks - rest,
                false => (left_out, positions.end) = (rest, positions.end - rest),
            }
        }
        Self { split, step_size, positions, borrowed, left_out }
    }

    /// The samples that had to be left out so that all ranks take the same number of steps.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }

    /// The steps of the rank that has the most.
    pub fn steps(&self) -> usize {
        (self.positions.end - self.positions.start).div_ceil(self.step_size) as usize
    }

    /// The steps of this rank.
    pub fn own_steps(&self) -> usize {
        let last = self.steps().checked_sub(1);
        last.map_or(0, |last| last + usize::from(self.own_len(last) > 0))
    }

    /// The positions of a step, over all ranks.
    pub fn positions(&self, step: usize) -> Range<u64> {
        let start = |step: usize| {
            let borrowed = if step + 1 == self.steps() { self.borrowed } else { 0 };
            self.positions.end.min(self.positions.start + step as u64 * self.step_size) - borrowed
        };
        start(step)..start(step + 1)
    }

    /// The samples of this rank in a step.
    pub fn own_len(&self, step: usize) -> usize {
        self.share(&self.positions(step), self.split.rank)
    }

    fn share(&self, step: &Range<u64>, rank: usize) -> usize {
        ((step.end - step.start) as usize).saturating_sub(rank).div_ceil(self.split.ranks())
    }

    /// This rank's batch of a step. A sample's home follows from its number alone, so ranks whose
    /// datasets have one fingerprint deal alike.
    pub fn batch(&self, order: &EpochOrder, step: usize) -> Vec<Dealt> {
        let (positions, Split { rank: own, nodes, .. }) = (self.positions(step), &self.split);
        let at_home =
            |position| Dealt { position, sample: order.sample(position), home: Home::Rank };
        let in_turn = positions.clone().skip(*own).step_by(nodes.len()).map(at_home);
        let home_of = |dealt: Dealt| Random::new(dealt.sample).below(nodes.len() as u64) as usize;
        // Without a shuffle, a sample comes to the same rank in every epoch anyway.
        if nodes.len() == 1 || !order.draws.is_shuffled {
            return in_turn.collect();
        }
        // The copies of a sample are meant for different ranks.
        if order.draws.sampling.repeats > 1 {
            let placed = |dealt| match home_of(dealt) {
                home if home == *own => dealt,
                home if nodes[home] == nodes[*own] => Dealt { home: Home::Node, ..dealt },
                _ => Dealt { home: Home::Away, ..dealt },
            };
            return in_turn.map(placed).collect();
        }
        let mut room: Vec<_> = (0..nodes.len()).map(|rank| self.share(&positions, rank)).collect();
        let (mut batch, mut spare) = (Vec::with_capacity(room[*own]), Vec::new());
        for dealt in positions.map(at_home) {
            let home = home_of(dealt);
            match room[home].checked_sub(1) {
                Some(left) => {
                    room[home] = left;
                    batch.extend((home == *own).then_some(dealt));
                }
                None => spare.push((dealt, nodes[home])),
            }
        }

        // One entry for each free place, by node. Those that stay free go to strangers.
        let mut free = vec![Vec::new(); nodes.len()];
        for (rank, &room) in room.iter().enumerate() {
            free[nodes[rank]].extend(std::iter::repeat_n(rank, room));
        }
        let mut give = |dealt: Dealt, rank, home| {
            batch.extend((rank == *own).then_some(Dealt { home, ..dealt }))
        };
        spare.retain(|&(dealt, node)| {
            free[node].pop().map(|rank| give(dealt, rank, Home::Node)).is_none()
        });
        let mut places = free.concat();
        places.sort_unstable();
        spare
            .into_iter()
            .zip(places.into_iter().rev())
            .for_each(|((dealt, _), rank)| give(dealt, rank, Home::Away));
        batch.sort_unstable_by_key(|dealt| dealt.position);
        batch
    }
}
