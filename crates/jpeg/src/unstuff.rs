//! A scan's data without its stuffed bytes and markers.

use crate::Error;
use crate::bits::{Bits, PADDING};

#[derive(Default)]
pub(crate) struct Unstuffed {
    data: Vec<u8>,
    /// Where each restart interval ends in `data`.
    interval_ends: Vec<usize>,
}

impl Unstuffed {
    /// Copies the scan that starts at `offset`, and returns where the marker after it lies. It runs
    /// to the scan's end, so a file that was cut short fails whichever window is asked for.
    pub fn fill(&mut self, file: &[u8], offset: usize) -> Result<usize, Error> {
        let mut rest = file.get(offset..).unwrap_or_default();
        self.data.clear();
        self.interval_ends.clear();
        loop {
            let cut_short = || Error("the file is cut short".into());
            let plain = memchr::memchr(0xff, rest).ok_or_else(cut_short)?;
            self.data.extend_from_slice(&rest[..plain]);
            rest = &rest[plain..];
            let fill = rest.iter().position(|&byte| byte != 0xff).ok_or_else(cut_short)?;
            match rest[fill] {
                0 => self.data.push(0xff),
                marker if usize::from(marker) == 0xd0 + self.interval_ends.len() % 8 => {
                    self.interval_ends.push(self.data.len());
                }
                _ => break,
            }
            rest = &rest[fill + 1..];
        }
        self.interval_ends.push(self.data.len());
        self.data.extend([0; PADDING]);
        Ok(file.len() - rest.len())
    }

    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The bits of a restart interval, and the byte at which it ends.
    pub fn interval(&self, number: usize) -> Option<(Bits<'_>, usize)> {
        let end = *self.interval_ends.get(number)?;
        let start = number.checked_sub(1).map_or(0, |before| self.interval_ends[before]);
        let mut bits = Bits::new(&self.data, start);
        bits.refill().map(|()| (bits, end))
    }
}
