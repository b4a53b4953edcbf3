//! Copies bytes and sums them in one pass over memory.
//!
//! The sum of a record is the sum of the [`Sum`]s of its pieces, so any thread may take any piece.

#[cfg(target_arch = "x86_64")]
mod streaming;

use crc32fast::Hasher;
use twox_hash::XxHash3_128;

/// What one thread takes at a time. Pieces of a record start at multiples of it.
pub const PIECE: usize = 2 << 20;
/// Stays in the first-level cache from the sum to the copy.
const BLOCK: usize = 16 << 10;

/// What some bytes add to the checksums of the record that they lie in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sum {
    /// The zip format's, which finds damage.
    pub crc: u32,
    /// Long enough to tell that two records are equal. Zero unless it was asked for.
    pub digest: u128,
}

impl Sum {
    pub fn add(&mut self, other: Self) {
        self.crc ^= other.crc;
        self.digest = self.digest.wrapping_add(other.digest);
    }
}

/// Part of a record, and where it is to be copied, if anywhere.
pub(crate) struct Piece<'a> {
    pub record: usize,
    pub offset: usize,
    pub len: usize,
    /// How much of the record follows it.
    pub after: usize,
    pub to: Option<&'a mut [u8]>,
}

impl<'a> Piece<'a> {
    pub fn whole(record: usize, len: usize, to: Option<&'a mut [u8]>) -> Self {
        Self { record, offset: 0, len, after: 0, to }
    }

    /// Cuts it into pieces of at most [`PIECE`].
    pub fn split(self) -> impl Iterator<Item = Self> {
        let mut targets = self.to.map(|to| to.chunks_mut(PIECE));
        (0..self.len).step_by(PIECE).map(move |start| {
            let len = PIECE.min(self.len - start);
            let (offset, after) = (self.offset + start, self.after + self.len - start - len);
            let to = targets.as_mut().and_then(Iterator::next);
            Self { record: self.record, offset, len, after, to }
        })
    }

    pub fn take_from(self, from: &[u8], wants_digest: bool) -> Sum {
        let (mut crc, mut digest) = (Hasher::new(), 0_u128);
        // A fence would cost a small piece more than streaming saves.
        let streams = self.to.is_some() && from.len() >= BLOCK;
        let mut targets = self.to.map(|to| to.chunks_mut(BLOCK));
        for (block, offset) in from.chunks(BLOCK).zip((self.offset as u64..).step_by(BLOCK)) {
            crc.update(block);
            if wants_digest {
                let own = XxHash3_128::oneshot(block).to_le_bytes();
                digest = digest.wrapping_add(XxHash3_128::oneshot_with_seed(offset, &own));
            }
            match targets.as_mut().and_then(Iterator::next) {
                #[cfg(target_arch = "x86_64")]
                Some(to) if streams => streaming::copy(block, to),
                Some(to) => to.copy_from_slice(block),
                None => {}
            }
        }
        if streams {
            #[cfg(target_arch = "x86_64")]
            streaming::fence();
        }
        crc.combine(&Hasher::new_with_initial_len(0, self.after as u64));
        Sum { crc: crc.finalize(), digest }
    }
}

/// How many threads are worth starting for so many bytes.
pub(crate) fn threads_for(bytes: usize, most: usize) -> usize {
    most.min(bytes.div_ceil(PIECE))
}
