//! Percentiles, to within 1%.

use std::collections::BTreeMap;

/// Of a float's 52 bits of fraction, seven tell buckets apart.
const DROPPED_BITS: u32 = 45;

/// Each bucket has a count, and the largest value in it.
#[derive(Default)]
pub(super) struct Spread(BTreeMap<u64, (u64, f64)>);

impl Spread {
    pub fn add(&mut self, value: f64) {
        let bucket = self.0.entry(value.to_bits() >> DROPPED_BITS).or_default();
        *bucket = (bucket.0 + 1, bucket.1.max(value));
    }

    pub fn count(&self) -> u64 {
        self.0.values().map(|it| it.0).sum()
    }

    pub fn percentile(&self, percent: u64) -> Option<f64> {
        let (rank, mut seen) = ((self.count() * percent).div_ceil(100), 0);
        let reaches_rank = |bucket: &&(u64, f64)| {
            seen += bucket.0;
            seen >= rank
        };
        self.0.values().find(reaches_rank).map(|it| it.1)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn percentiles_are_within_one_percent() {
        let mut spread = super::Spread::default();
        assert_eq!(spread.percentile(50), None);
        (1..=10_000).for_each(|it| spread.add(it.into()));
        for percent in [1, 50, 90, 99] {
            let ratio = spread.percentile(percent).unwrap() / (100 * percent) as f64;
            assert!((1.0..1.01).contains(&ratio), "{ratio}");
        }
    }
}
