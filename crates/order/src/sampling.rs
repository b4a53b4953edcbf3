//! How the positions of an epoch are filled: with each sample once, by weight, or from a mix.

use std::sync::Arc;

use crate::permutation::Permutation;
use crate::{Purpose, Random, derive};

/// A part's weight is a whole share of this, so that every machine deals alike.
const WHOLE: f64 = (1u64 << 40) as f64;

/// What an epoch is drawn from.
#[derive(Clone, Debug)]
pub struct Sampling {
    pub(crate) samples: u64,
    /// The positions of an epoch, repeats included.
    pub len: u64,
    /// Each draw fills this many positions in a row.
    pub repeats: u64,
    /// For each sample a group. All of a step are then of one group, but for the last steps.
    pub groups: Option<Arc<[u8]>>,
    draw: Draw,
}

#[derive(Clone, Debug)]
enum Draw {
    Each,
    /// The running sum of the weights.
    Weighted(Arc<[f64]>),
    Mixed(Arc<[Part]>),
}

#[derive(Debug)]
struct Part {
    first: u64,
    len: u64,
    weight: u128,
    /// Of this part and all after it.
    weight_left: u128,
}

impl Sampling {
    /// Every sample comes once.
    pub fn each(samples: u64) -> Self {
        Self { samples, len: samples, repeats: 1, groups: None, draw: Draw::Each }
    }

    /// Each draw is independent. No weight is negative, and one is positive.
    pub fn weighted(weights: &[f64]) -> Self {
        let sums = weights.iter().scan(0.0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        });
        Self { draw: Draw::Weighted(sums.collect()), ..Self::each(weights.len() as u64) }
    }

    /// Consecutive runs of samples, each with its length and weight, take turns by their weights.
    /// Each goes through all its samples before it repeats one, whatever the epochs.
    pub fn mixed(parts: &[(u64, f64)]) -> Self {
        let total: f64 = parts.iter().map(|it| it.1).sum();
        let whole = |weight: f64| (weight / total * WHOLE).ceil() as u128;
        let (mut first, mut left) = (0, parts.iter().map(|it| whole(it.1)).sum());
        let part = |&(len, weight): &(u64, f64)| {
            let part = Part { first, len, weight: whole(weight), weight_left: left };
            (first, left) = (first + len, left - part.weight);
            part
        };
        let draw = Draw::Mixed(parts.iter().map(part).collect());
        Self { draw, ..Self::each(first) }
    }

    /// Whether an epoch holds each sample exactly once.
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.draw, Draw::Each) && self.repeats == 1
    }
}

/// The draws of one epoch.
#[derive(Clone, Debug)]
pub(crate) struct Draws {
    pub sampling: Sampling,
    pub is_shuffled: bool,
    permutation: Permutation,
    seed: u64,
    epoch: u64,
    key: u64,
}

impl Draws {
    pub fn new(sampling: Sampling, is_shuffled: bool, seed: u64, epoch: u64) -> Self {
        let key = Purpose::Shuffle.key(seed, epoch);
        let permutation = Permutation::new(sampling.samples, key);
        Self { sampling, is_shuffled, permutation, seed, epoch, key }
    }

    pub fn sample(&self, position: u64) -> u64 {
        let Sampling { len, repeats, draw, .. } = &self.sampling;
        let number = position / repeats;
        match draw {
            Draw::Each if self.is_shuffled => self.permutation.get(number),
            Draw::Each => number,
            Draw::Weighted(sums) => {
                let total = sums[sums.len() - 1];
                let at = Random::new(derive(self.key, number)).uniform(0.0, total);
                sums.partition_point(|&sum| sum <= at && sum < total) as u64
            }
            Draw::Mixed(parts) => {
                let before = u128::from(self.epoch) * u128::from(len.div_ceil(*repeats));
                // Far beyond any training, and low enough that no product overflows.
                self.of_mix(parts, (before + u128::from(number)) % (1 << 80))
            }
        }
    }

    /// The first part takes the draws at which its share passes a whole number, and the other parts
    /// share the rest in the same way. So every stretch holds each part in proportion.
    fn of_mix(&self, parts: &[Part], mut number: u128) -> u64 {
        for (index, part) in (0..).zip(parts) {
            let taken = |draws: u128| draws * part.weight / part.weight_left;
            if taken(number + 1) == taken(number) {
                number -= taken(number);
                continue;
            }
            let len = u128::from(part.len);
            let (round, place) = ((taken(number) / len) as u64, (taken(number) % len) as u64);
            let key = derive(Purpose::Mix.key(self.seed, round), index);
            let shuffled = self.is_shuffled.then(|| Permutation::new(part.len, key).get(place));
            return part.first + shuffled.unwrap_or(place);
        }
        unreachable!("the last part with a weight takes all that is left")
    }

    /// The samples of the epoch, with those of one group gathered into steps as they come.
    pub fn grouped(&self, step_size: u64) -> Option<Arc<[u64]>> {
        let groups = self.sampling.groups.as_ref()?;
        let mut order = Vec::with_capacity(self.sampling.len as usize);
        let mut waiting = vec![Vec::new(); 1 << u8::BITS];
        for sample in (0..self.sampling.len).map(|position| self.sample(position)) {
            let group = &mut waiting[usize::from(groups[sample as usize])];
            group.push(sample);
            if group.len() as u64 == step_size {
                order.append(group);
            }
        }
        order.extend(waiting.into_iter().flatten());
        Some(order.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draws(sampling: &Sampling, epoch: u64) -> Vec<u64> {
        let draws = Draws::new(sampling.clone(), true, 7, epoch);
        (0..sampling.len).map(|it| draws.sample(it)).collect()
    }

    #[test]
    fn streams_are_pinned() {
        assert_eq!(
            draws(&Sampling::weighted(&[1.0, 0.0, 2.0, 5.0, 1.0, 0.0]), 1),
            [2, 3, 3, 2, 3, 3]
        );
        assert_eq!(draws(&Sampling::mixed(&[(2, 1.0), (5, 1.0)]), 1), [0, 6, 0, 6, 1, 5, 1]);
    }

    #[test]
    fn a_mix_keeps_its_shares_and_uses_up_each_part_before_it_repeats() {
        for seed in 0..200 {
            let mut random = Random::new(seed);
            let mut part =
                |at| (1 + random.below(40), (random.below(5) + u64::from(at == 1)) as f64);
            let parts = [0, 1, 2].map(&mut part);
            let sampling = Sampling::mixed(&parts);
            let stream: Vec<_> = (0..5).flat_map(|epoch| draws(&sampling, epoch)).collect();
            let (total, mut first) = (parts.iter().map(|it| it.1).sum::<f64>(), 0);
            for (len, weight) in parts {
                let is_own = |it: &&u64| (first..first + len).contains(it);
                for end in 0..stream.len() {
                    let count = stream[..end].iter().filter(is_own).count();
                    assert!((count as f64 - end as f64 * weight / total).abs() <= 2.0);
                }
                for round in Vec::from_iter(stream.iter().filter(is_own)).chunks(len as usize) {
                    assert_eq!(std::collections::HashSet::<_>::from_iter(round).len(), round.len());
                }
                first += len;
            }
        }
    }
}
