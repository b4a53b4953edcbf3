//! Which sample comes at each position of an epoch, and with which random numbers.
//!
//! Everything here is a pure function of (length, seed, epoch, position). Users' runs depend on
//! these exact streams, so golden vectors pin them and no library's generator is involved.

mod deal;
mod permutation;
mod random;

pub use deal::{Deal, Dealt, Home, Split};
use permutation::Permutation;
pub use random::Random;

/// What a stream is for. Each purpose gets an unrelated stream from the same seed.
#[derive(Clone, Copy)]
enum Purpose {
    Shuffle = 1,
    Augment = 2,
    Substitute = 3,
    Partition = 4,
}

/// The order of one epoch.
#[derive(Clone, Debug)]
pub struct EpochOrder {
    len: u64,
    shuffle: Option<Permutation>,
    augment_key: u64,
    substitute_key: u64,
}

impl EpochOrder {
    /// Plans an epoch in constant time and memory.
    pub fn new(len: u64, shuffle: bool, seed: u64, epoch: u64) -> Self {
        let key = |purpose| derive(derive(seed, purpose as u64), epoch);
        Self {
            len,
            shuffle: shuffle.then(|| Permutation::new(len, key(Purpose::Shuffle))),
            augment_key: key(Purpose::Augment),
            substitute_key: key(Purpose::Substitute),
        }
    }

    /// The sample at `position`, which must be below the length.
    pub fn sample(&self, position: u64) -> u64 {
        self.shuffle.as_ref().map_or(position, |shuffle| shuffle.get(position))
    }

    /// The seed of every random choice made for `position`. It fits a signed 64-bit integer.
    pub fn sample_seed(&self, position: u64) -> u64 {
        derive(self.augment_key, position) >> 1
    }

    /// The samples to try, in turn, in place of a bad one at `position`.
    pub fn substitutes(&self, position: u64) -> impl Iterator<Item = u64> + use<> {
        let mut random = Random::new(derive(self.substitute_key, position));
        let len = self.len;
        std::iter::repeat_with(move || random.below(len))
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
        let order = EpochOrder::new(len, true, seed, epoch);
        (0..len).map(|position| order.sample(position)).collect()
    }

    #[test]
    fn streams_are_pinned() {
        let order = EpochOrder::new(1_000_000_000, true, 7, 3);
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
