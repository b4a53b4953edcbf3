//! Reads bits, most significant first, from data whose stuffed bytes have been removed.

/// Zero bytes that must follow the data, since a refill looks eight bytes ahead of the buffer.
pub(crate) const PADDING: usize = 24;

/// After `refill` at least 56 bits are buffered. A symbol takes at most 31, so the next table
/// look-up never has to wait for the next refill, and the two overlap in the processor.
#[derive(Clone, Copy)]
pub(crate) struct Bits<'data> {
    data: &'data [u8],
    next_byte: usize,
    buffer: u64,
    count: u32,
}

impl<'data> Bits<'data> {
    pub fn new(data: &'data [u8], start: usize) -> Self {
        Self { data, next_byte: start, buffer: 0, count: 0 }
    }

    /// The same position, for a reader that cannot keep its data borrowed.
    #[inline(always)]
    pub fn moved_to(self, data: &[u8]) -> Bits<'_> {
        Bits { data, next_byte: self.next_byte, buffer: self.buffer, count: self.count }
    }

    /// Returns `None` past the padding.
    #[inline(always)]
    pub fn refill(&mut self) -> Option<()> {
        let bytes = self.data.get(self.next_byte..self.next_byte + 8)?;
        self.buffer |= u64::from_be_bytes(bytes.try_into().ok()?) >> (self.count & 63);
        self.next_byte += ((!self.count & 63) >> 3) as usize;
        self.count |= 56;
        Some(())
    }

    /// The buffered bits, from the top.
    #[inline(always)]
    pub fn peek(&self) -> u64 {
        self.buffer
    }

    /// Drops as many bits as the low six bits of `entry` say. The rest of a table entry may stay
    /// in place, as only the low six bits of the count are ever used.
    #[inline(always)]
    pub fn consume(&mut self, entry: u32) {
        self.buffer = self.buffer.wrapping_shl(entry);
        self.count = self.count.wrapping_sub(entry);
    }

    /// Moves `count` bits, up to 63, to the low end of `bits`.
    #[inline(always)]
    pub fn append_to(&mut self, bits: &mut u64, mut count: u32) -> Option<()> {
        loop {
            let part = count.min(31);
            self.refill()?;
            *bits = *bits << part | self.buffer >> 1 >> (63 - part);
            self.consume(part);
            count -= part;
            if count == 0 {
                return Some(());
            }
        }
    }

    /// Whether all bits consumed so far lie before byte `end`.
    #[inline(always)]
    pub fn is_within(&self, end: usize) -> bool {
        self.next_byte * 8 - (self.count & 63) as usize <= end * 8
    }
}
