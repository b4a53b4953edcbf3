//! Names of cached things.

use std::fmt;
use std::hash::{Hash, Hasher};

use twox_hash::XxHash3_128;

/// A hash that is wide enough never to collide by chance.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub struct Key(pub(super) u128);

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl std::str::FromStr for Key {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

/// Makes a [`Key`]. Another build may make other keys, which costs misses and nothing else.
#[derive(Default)]
pub struct KeyHasher(Vec<u8>);

impl KeyHasher {
    /// The key of a value.
    pub fn of(value: impl Hash) -> Key {
        let mut hasher = Self(Vec::with_capacity(256));
        value.hash(&mut hasher);
        hasher.key()
    }

    /// The key of all that was written.
    pub fn key(&self) -> Key {
        Key(XxHash3_128::oneshot(&self.0))
    }
}

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        if self.0.len() > 1 << 16 {
            let so_far = self.key().0.to_le_bytes();
            self.0.clear();
            self.0.extend(so_far);
        }
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.key().0 as u64
    }
}
