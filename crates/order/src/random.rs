//! The SplitMix64 generator, and the distributions that transforms draw from.

/// A small seeded generator that gives the same numbers on every platform.
#[derive(Clone, Debug)]
pub struct Random(u64);

impl Random {
    /// Starts the stream of `seed`.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// The next 64 bits.
    pub fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// An integer in `0..bound`, with a bias below `bound / 2^64`.
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.next_u64()) * u128::from(bound)) >> 64) as u64
    }

    /// A number in `low..high`.
    pub fn uniform(&mut self, low: f64, high: f64) -> f64 {
        let unit = (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64;
        low + unit * (high - low)
    }

    /// A number in `low..high` whose logarithm is uniform.
    pub fn log_uniform(&mut self, low: f64, high: f64) -> f64 {
        libm::exp(self.uniform(libm::log(low), libm::log(high)))
    }

    /// True with the given probability.
    pub fn chance(&mut self, probability: f64) -> bool {
        self.uniform(0.0, 1.0) < probability
    }

    /// A value of the beta distribution with both parameters `alpha`.
    pub fn beta(&mut self, alpha: f64) -> f64 {
        let (one, other) = (self.log_gamma(alpha), self.log_gamma(alpha));
        1.0 / (1.0 + libm::exp(other - one))
    }

    /// The logarithm of a gamma value, by Marsaglia and Tsang's method. A small `shape` would make
    /// the value itself underflow.
    fn log_gamma(&mut self, shape: f64) -> f64 {
        let (boost, d) = (libm::log(1.0 - self.uniform(0.0, 1.0)) / shape, shape + 2.0 / 3.0);
        let mut normals = Self::new(self.next_u64()).normals().map(f64::from);
        let accepted = normals.find_map(|x| {
            let root = 1.0 + x / (9.0 * d).sqrt();
            let v = root * root * root;
            let bound = x * x / 2.0 + d - d * v + d * libm::log(v);
            (v > 0.0 && libm::log(self.uniform(0.0, 1.0)) < bound).then_some(d * v)
        });
        libm::log(accepted.expect("the normals never end")) + boost
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last as u64 + 1) as usize);
        }
    }

    /// An endless supply of standard normal values, by Marsaglia's polar method.
    pub fn normals(mut self) -> impl Iterator<Item = f32> {
        std::iter::repeat_with(move || {
            loop {
                let (x, y) = (self.uniform(-1.0, 1.0) as f32, self.uniform(-1.0, 1.0) as f32);
                let square = x * x + y * y;
                if square > 0.0 && square < 1.0 {
                    let factor = (-2.0 * libm::logf(square) / square).sqrt();
                    return [x * factor, y * factor];
                }
            }
        })
        .flatten()
    }
}
