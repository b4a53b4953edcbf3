//! Which sample comes at each position of an epoch, and with which random numbers.
//!
//! Everything here is a pure function of (length, seed, epoch, position). Users' runs depend on
//! these exact streams, so golden vectors pin them and no library's generator is involved.

mod deal;
mod permutation;
mod random;
mod sampling;

use std::num::NonZeroUsize;
use std::sync::Arc;

pub use deal::{Deal, Dealt, Home, Split};
use permutation::Permutation;
pub use random::Random;
use sampling::Draws;
pub use sampling::Sampling;

/// What a stream is for. Each purpose gets an unrelated stream from the same seed.
#[derive(Clone, Copy)]
enum Purpose {
    Shuffle = 1,
    Augment = 2,
    Substitute = 3,
    Partition = 4,
    Mix = 5,
}

impl Purpose {
    fn key(self, seed: u64, epoch: u64) -> u64 {
        derive(derive(seed, self as u64), epoch)
    }
}

/// The order of one epoch.
#[derive(Clone, Debug)]
pub struct EpochOrder {
    draws: Draws,
    grouped: Option<Arc<[u64]>>,
    augment_key: u64,
    substitute_key: u64,
}

impl EpochOrder {
    /// Takes constant time and memory, unless there are groups. Only they depend on `step_size`.
    pub fn new(sampling: Sampling, shuffle: bool, seed: u64, epoch: u64, step_size: u64) -> Self {
        let draws = Draws::new(sampling, shuffle, seed, epoch);
        Self {
            grouped: draws.grouped(step_size),
            draws,
            augment_key: Purpose::Augment.key(seed, epoch),
            substitute_key: Purpose::Substitute.key(seed, epoch),
        }
    }

    /// The sample at `position`, which must be below the length.
    pub fn sample(&self, position: u64) -> u64 {
        self.grouped
            .as_ref()
            .map_or_else(|| self.draws.sample(position), |it| it[position as usize])
    }

    /// The seed of every random choice made for `position`. It fits a signed 64-bit integer.
    pub fn sample_seed(&self, position: u64) -> u64 {
        derive(self.augment_key, position) >> 1
    }

    /// The samples to try, in turn, in place of a bad one at `position`.
    pub fn substitutes(&self, position: u64) -> impl Iterator<Item = u64> {
        let (mut random, sampling) =
            (Random::new(derive(self.substitute_key, position)), &self.draws.sampling);
        // One of this epoch's own draws keeps to the weights.
        std::iter::repeat_with(move || match random.below(sampling.len) {
            sample if sampling.is_plain() => sample,
            position => self.sample(position),
        })
    }
}

/// All that decides which samples a rank gets in which step of which epoch.
#[derive(Clone, Debug)]
pub struct Course {
    /// What an epoch is drawn from.
    pub sampling: Sampling,
    /// Whether each epoch has its own random order.
    pub shuffle: bool,
    /// Fixes the orders and the augmentations.
    pub seed: u64,
    /// Samples in a batch of one rank.
    pub batch_size: NonZeroUsize,
    /// Whether a short last step is left out.
    pub drop_last: bool,
    /// This rank, among those that share each epoch.
    pub split: Split,
}

impl Course {
    /// All samples in their own order, for one rank.
    pub fn in_order(samples: u64, batch_size: NonZeroUsize) -> Self {
        let (sampling, split) = (Sampling::each(samples), Split::default());
        Self { sampling, shuffle: false, seed: 0, batch_size, drop_last: false, split }
    }

    /// The steps that are left of an epoch once all ranks together have had `handed_out` samples.
    pub fn deal(&self, handed_out: u64) -> Deal {
        let positions = handed_out.min(self.sampling.len)..self.sampling.len;
        Deal::new(positions, self.batch_size.get(), self.drop_last, self.split.clone())
    }

    /// The order of an epoch.
    pub fn order(&self, epoch: u64) -> EpochOrder {
        let step_size = self.batch_size.get() as u64 * self.split.ranks() as u64;
        EpochOrder::new(self.sampling.clone(), self.shuffle, self.seed, epoch, step_size)
    }

    /// The samples that all ranks together have had after `steps` of a deal. After the last step,
    /// those that the epoch leaves out count too.
    pub fn handed_out(&self, deal: &Deal, steps: usize) -> u64 {
        if steps < deal.steps() { deal.positions(steps).start } else { self.sampling.len }
    }
}

/// `0..len` in the random order that `random_split` cuts up. It is unrelated to any epoch's order.
pub fn partition_order(len: u64, seed: u64) -> impl Iterator<Item = u64> {
    let permutation = Permutation::new(len, derive(seed, Purpose::Partition as u64));
    (0..len).map(move |position| permutation.get(position))
}

/// A key for the `index`-th child of `key`.
pub fn derive(key: u64, index: u64) -> u64 {
    Random::new(Random::new(key).next_u64() ^ index).next_u64()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epoch(len: u64, seed: u64, epoch: u64) -> Vec<u64> {
        let order = EpochOrder::new(Sampling::each(len), true, seed, epoch, 1);
        (0..len).map(|position| order.sample(position)).collect()
    }

    #[test]
    fn streams_are_pinned() {
        let order = EpochOrder::new(Sampling::each(1_000_000_000), true, 7, 3, 1);
        assert_eq!(epoch(10, 0, 0), [1, 6, 7, 2, 4, 8, 5, 9, 0, 3]);
        assert_eq!(order.sample(999_999_999), 881_720_992);
        assert_eq!(order.sample_seed(5), 2_908_315_435_997_901_666);
        assert!(order.substitutes(5).take(2).eq([317_005_359, 853_357_908]));
        assert!(partition_order(6, 0).eq([2, 5, 0, 1, 3, 4]));
    }

    #[test]
    fn every_sample_comes_once() {
        for len in (0..300).chain([1023, 1024, 1025, 65_537]) {
            let mut samples = epoch(len, len, 1);
            samples.sort_unstable();
            assert!(samples.into_iter().eq(0..len), "length {len}");
        }
    }

    #[test]
    fn seed_and_epoch_do_not_alias() {
        assert_ne!(epoch(100, 0, 1), epoch(100, 1, 0));
        assert_ne!(epoch(100, 0, 0), epoch(100, 0, 1));
    }

    #[test]
    fn small_shuffles_are_uniform() {
        let mut counts = std::collections::HashMap::new();
        for number in 0..24_000 {
            *counts.entry(epoch(4, 0, number)).or_insert(0.0) += 1.0;
        }
        assert_eq!(counts.len(), 24);
        let chi_square: f64 = counts.values().map(|n: &f64| (n - 1000.0).powi(2) / 1000.0).sum();
        assert!(chi_square < 50.0, "{chi_square} with 23 degrees of freedom");
    }

    #[test]
    fn neighbours_in_a_sorted_dataset_are_unrelated() {
        let mut pairs = [[0.0f64; 10]; 10];
        for pair in epoch(100_000, 3, 0).chunks(2) {
            pairs[pair[0] as usize / 10_000][pair[1] as usize / 10_000] += 1.0;
        }
        let chi_square: f64 = pairs.iter().flatten().map(|n| (n - 500.0).powi(2) / 500.0).sum();
        assert!(chi_square < 150.0, "{chi_square} with about 90 degrees of freedom");
    }
}
