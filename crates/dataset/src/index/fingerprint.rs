//! Tells one sequence of samples from another, wherever and whenever they were stored.

use std::hash::Hasher;

use twox_hash::XxHash3_64;

/// Users' checkpoints hold it, so the same keys and sizes must give the same value in every release.
#[derive(Default)]
pub(crate) struct Fingerprint(XxHash3_64);

impl Fingerprint {
    pub fn add(&mut self, key: &str, size: Option<u32>) {
        self.0.write(&(u64::from(size.unwrap_or(0)) << 32 | key.len() as u64).to_le_bytes());
        self.0.write(key.as_bytes());
    }

    pub fn finish(&self) -> u64 {
        self.0.finish()
    }
}
