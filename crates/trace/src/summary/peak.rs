//! The most bytes that were alive at once, with each file at its final size from its birth on.

use std::collections::BTreeMap;

/// Beyond this many deaths to come, their times are rounded up more coarsely.
const MOST_DEATHS: usize = 1 << 14;

#[derive(Default)]
pub(crate) struct Peak {
    live: u128,
    most: u128,
    /// Bytes by the bits of their time of death, which sort as the times do.
    deaths: BTreeMap<u64, u128>,
    /// The low bits of those times that are all set.
    blur: u64,
}

impl Peak {
    /// Files come in the order of their birth.
    pub fn add(&mut self, born: f64, died: Option<f64>, bytes: u64) {
        while let Some(death) = self.deaths.first_entry().filter(|it| *it.key() <= born.to_bits()) {
            self.live -= death.remove();
        }
        self.live += u128::from(bytes);
        self.most = self.most.max(self.live);
        if let Some(died) = died.filter(|_| bytes > 0) {
            self.expect(died.to_bits(), bytes.into());
        }
        while self.deaths.len() > MOST_DEATHS {
            self.blur = 2 * self.blur + 1;
            std::mem::take(&mut self.deaths).into_iter().for_each(|it| self.expect(it.0, it.1));
        }
    }

    fn expect(&mut self, death: u64, bytes: u128) {
        *self.deaths.entry(death | self.blur).or_default() += bytes;
    }

    pub fn most(&self) -> u64 {
        self.most.try_into().unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    fn peak_of_window(files: u32, window: u32) -> u64 {
        let mut peak = super::Peak::default();
        (0..files).for_each(|it| peak.add(it.into(), Some((it + window).into()), 1));
        assert!(peak.deaths.len() <= super::MOST_DEATHS);
        peak.most()
    }

    #[test]
    fn it_is_exact_for_few_and_close_for_many() {
        assert_eq!(peak_of_window(100_000, 1), 1);
        assert_eq!(peak_of_window(100_000, 9_000), 9_000);
        assert!((200_000..200_200).contains(&peak_of_window(600_000, 200_000)));
    }
}
