//! Look-up tables for JPEG's Huffman codes (ITU-T T.81, annexes C and F.2.2).

/// Bits that one look-up sees. Longer codes are rare, and wider tables take longer to build.
const LOOKAHEAD: u32 = 11;
const ENTRIES: usize = 1 << LOOKAHEAD;
/// Pairs are wider, and a table of 11 bits measured slower: it crowds the first-level cache.
const PAIR_LOOKAHEAD: u32 = 10;

/// An advance that ends a block wherever it stands, and that no run of zeros can reach.
pub(crate) const END_OF_BLOCK: u32 = 128;

/// A table as the file gives it.
#[repr(C)]
#[derive(Clone, PartialEq)]
pub(crate) struct TableSpec {
    /// How many codes have each length from 1 to 16.
    counts: [u8; 16],
    symbols: [u8; 256],
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    Dc,
    Ac,
    /// An AC table of a progressive file, where the end of a block also counts the blocks it ends.
    Band,
}

/// One symbol, a byte a field: all its bits, its advance, its code's bits and its value's bits.
/// Zero stands for a code longer than the lookahead.
#[derive(Clone, Copy)]
pub(crate) struct Symbol(pub u32);

impl Symbol {
    fn new(class: Class, code_bits: u32, symbol: u8) -> Self {
        let (run, value_bits) = (u32::from(symbol >> 4), u32::from(symbol & 15));
        let ends_block = class != Class::Dc && value_bits == 0 && run != 15;
        let value_bits = if ends_block && class == Class::Band { run } else { value_bits };
        let advance = if ends_block { END_OF_BLOCK } else { run + 1 };
        Self((code_bits + value_bits) | advance << 8 | code_bits << 16 | value_bits << 24)
    }

    fn bits(self) -> u32 {
        self.0 & 0xff
    }

    fn code_bits(self) -> u32 {
        self.0 >> 16 & 0xff
    }

    /// How many places of the zigzag order the symbol moves on.
    #[inline(always)]
    pub fn advance(self) -> u32 {
        self.0 >> 8 & 0xff
    }

    /// How many blocks the code at the top of `buffer` ends, in a band.
    #[inline(always)]
    pub fn blocks(self, buffer: u64) -> u32 {
        ((buffer.wrapping_shl(self.0 >> 16) >> 1 | 1 << 63) >> (63 - (self.0 >> 24))) as u32
    }

    /// The signed value that follows the code at the top of `buffer`; zero if it has no bits.
    #[inline(always)]
    pub fn value(self, buffer: u64) -> i16 {
        let rest = (buffer.wrapping_shl(self.0 >> 16) >> 32) as u32;
        // A leading zero marks a negative value, whose bits are those of its magnitude inverted.
        let negative = !(rest as i32) >> 31;
        let magnitude = (u64::from(rest ^ negative as u32).wrapping_shl(self.0 >> 24) >> 32) as i32;
        ((magnitude ^ negative) - negative) as i16
    }
}

/// As many AC symbols as one look-up can see, a byte a field: their bits, their advance, and the
/// advance of all but the last. Zero stands for a code longer than the lookahead.
#[derive(Clone, Copy)]
pub(crate) struct Stride(pub u32);

impl Stride {
    #[inline(always)]
    pub fn advance(self) -> u32 {
        self.0 >> 8 & 0xff
    }

    /// If a block fills up within this advance, the last symbols belong to the next block.
    #[inline(always)]
    pub fn lead(self) -> u32 {
        self.0 >> 16
    }
}

/// Up to two AC symbols that one look-up sees whole, values included. A lone symbol is written
/// twice to one place. No bits stand for a first symbol that is longer than the lookahead.
#[derive(Clone, Copy, Default)]
#[repr(align(8))]
pub(crate) struct Pair {
    pub bits: u8,
    pub advances: [u8; 2],
    pub values: [i16; 2],
}

pub(crate) struct Table {
    spec: TableSpec,
    class: Class,
    symbols: [Symbol; ENTRIES],
    pairs: [Pair; 1 << PAIR_LOOKAHEAD],
    strides: [Stride; ENTRIES],
}

impl Table {
    /// The shim or libjpeg has already checked that the counts describe a prefix code.
    pub fn new(spec: &TableSpec, class: Class) -> Box<Self> {
        let mut table = Box::new(Self {
            spec: spec.clone(),
            class,
            symbols: [Symbol(0); ENTRIES],
            pairs: [Pair::default(); 1 << PAIR_LOOKAHEAD],
            strides: [Stride(0); ENTRIES],
        });
        let mut symbols = spec.symbols.iter();
        let mut filled = 0;
        for (code_bits, &count) in (1..=LOOKAHEAD).zip(&spec.counts) {
            for &symbol in symbols.by_ref().take(count.into()) {
                let end = ENTRIES.min(filled + (ENTRIES >> code_bits));
                table.symbols[filled..end].fill(Symbol::new(class, code_bits, symbol));
                filled = end;
            }
        }
        if class == Class::Ac {
            table.fill_pairs();
            table.fill_strides();
        }
        table
    }

    fn fill_pairs(&mut self) {
        let seen_whole = |buffer: u64, room: u32| {
            let symbol = self.symbols[(buffer >> (64 - LOOKAHEAD)) as usize];
            (1..=room)
                .contains(&symbol.bits())
                .then(|| (symbol.bits(), symbol.advance() as u8, symbol.value(buffer)))
        };
        for (string, pair) in (0u64..).zip(&mut self.pairs) {
            let buffer = string << (64 - PAIR_LOOKAHEAD);
            let Some((bits, advance, value)) = seen_whole(buffer, PAIR_LOOKAHEAD) else { continue };
            *pair = if u32::from(advance) == END_OF_BLOCK {
                Pair { bits: bits as u8, advances: [1, advance], values: [0; 2] }
            } else {
                let second =
                    seen_whole(buffer << bits, PAIR_LOOKAHEAD - bits).unwrap_or((0, 0, value));
                Pair {
                    bits: (bits + second.0) as u8,
                    advances: [advance, second.1],
                    values: [value, second.2],
                }
            };
        }
    }

    /// Works up from short bit strings: a string's stride is its first symbol, then the stride of
    /// the bits that are left.
    fn fill_strides(&mut self) {
        // The strides of the strings of `n` bits start at `1 << n`.
        let mut by_length = [0u32; 2 * ENTRIES];
        for length in 1..=LOOKAHEAD {
            let (shorter, current) = by_length.split_at_mut(1 << length);
            let mut string = 0;
            while string < 1 << length {
                let first = self.symbols[string << (LOOKAHEAD - length)];
                if first.0 == 0 || first.code_bits() > length {
                    break;
                }
                let strides = &mut current[string..][..1 << (length - first.code_bits())];
                string += strides.len();
                let alone = first.0 & 0xffff;
                if first.bits() >= length || first.advance() == END_OF_BLOCK {
                    strides.fill(alone);
                    continue;
                }
                let tails =
                    &shorter[1 << (length - first.bits())..][..1 << (length - first.bits())];
                let in_front = alone | first.advance() << 16;
                for group in strides.chunks_exact_mut(tails.len()) {
                    for (stride, &tail) in group.iter_mut().zip(tails) {
                        // No block has room for a lead of 63, and the limit keeps bytes apart.
                        let joins = tail != 0 && Stride(tail + in_front).lead() < 63;
                        *stride = if joins { tail + in_front } else { alone };
                    }
                }
            }
        }
        self.strides = std::array::from_fn(|string| Stride(by_length[ENTRIES + string]));
    }

    pub fn is_for(&self, spec: &TableSpec, class: Class) -> bool {
        self.class == class && self.spec == *spec
    }

    /// The symbol at the top of `buffer`, or `None` if no code matches.
    #[inline(always)]
    pub fn symbol(&self, buffer: u64) -> Option<Symbol> {
        let symbol = self.symbols[(buffer >> (64 - LOOKAHEAD)) as usize];
        if symbol.0 != 0 { Some(symbol) } else { self.long_symbol(buffer) }
    }

    #[inline(always)]
    pub fn pair(&self, buffer: u64) -> &Pair {
        &self.pairs[(buffer >> (64 - PAIR_LOOKAHEAD)) as usize]
    }

    #[inline(always)]
    pub fn stride(&self, buffer: u64) -> Stride {
        self.strides[(buffer >> (64 - LOOKAHEAD)) as usize]
    }

    #[cold]
    fn long_symbol(&self, buffer: u64) -> Option<Symbol> {
        let (mut first_code, mut first_index) = (0, 0);
        for (code_bits, &count) in (1..).zip(&self.spec.counts) {
            let offset = ((buffer >> (64 - code_bits)) as usize).wrapping_sub(first_code);
            if offset < count.into() {
                let symbol = *self.spec.symbols.get(first_index + offset)?;
                return Some(Symbol::new(self.class, code_bits, symbol));
            }
            first_code = (first_code + usize::from(count)) << 1;
            first_index += usize::from(count);
        }
        None
    }
}
