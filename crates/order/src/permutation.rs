//! A keyed permutation that needs no table: a Feistel network over the next power of two, applied
//! again while the result falls outside the length.

use crate::Random;

/// Small domains need many rounds before all orders are about equally likely.
const ROUNDS: usize = 8;
const MIN_BITS: u32 = 6;

#[derive(Clone, Debug)]
pub(crate) struct Permutation {
    len: u64,
    low_bits: u32,
    high_bits: u32,
    keys: [[u64; 2]; ROUNDS / 2],
}

impl Permutation {
    pub(crate) fn new(len: u64, key: u64) -> Self {
        let bits = (u64::BITS - len.saturating_sub(1).leading_zeros()).max(MIN_BITS);
        let mut random = Random::new(key);
        let keys = std::array::from_fn(|_| [random.next_u64(), random.next_u64()]);
        Self { len, low_bits: bits / 2, high_bits: bits - bits / 2, keys }
    }

    pub(crate) fn get(&self, position: u64) -> u64 {
        assert!(position < self.len, "position {position} is outside an epoch of {}", self.len);
        let mut value = self.scramble(position);
        while value >= self.len {
            value = self.scramble(value);
        }
        value
    }

    fn scramble(&self, value: u64) -> u64 {
        let round = |half: u64, key: u64, bits| Random::new(half ^ key).next_u64() >> (64 - bits);
        let (mut high, mut low) = (value >> self.low_bits, value & ((1 << self.low_bits) - 1));
        for [first, second] in self.keys {
            high ^= round(low, first, self.high_bits);
            low ^= round(high, second, self.low_bits);
        }
        high << self.low_bits | low
    }
}
