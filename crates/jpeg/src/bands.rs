//! Reads the AC scans of a progressive file (ITU-T T.81, annex G.1.2).
//!
//! A scan that refines a band has a bit for each coefficient that is already non-zero, between
//! symbols that count the zeros. Looking at each coefficient to tell which it is costs a
//! mispredicted branch, so each block keeps a mask of its non-zero ones, in zigzag order.

use multiversion::multiversion;

use crate::Error;
use crate::bits::Bits;
use crate::huffman::{Class, END_OF_BLOCK, Table, TableSpec};
use crate::scan::{Block, ZIGZAG};
use crate::unstuff::Unstuffed;

/// A scan's header, which libjpeg has checked.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Band {
    data_offset: usize,
    restart_interval: u32,
    component: u32,
    /// The first and the last place of the zigzag order, from 1 to 63.
    first: u32,
    last: u32,
    /// The lowest bit that the scan gives.
    shift: u32,
    refines: bool,
}

struct Scan {
    band: Band,
    table: Box<Table>,
    bits: Bits<'static>,
    next_block: usize,
    /// Where the current restart interval ends.
    end_block: usize,
    end_byte: usize,
    /// Blocks to come in which no coefficient becomes non-zero.
    quiet_blocks: u32,
}

pub(crate) struct BandReader<'a> {
    file: &'a [u8],
    unstuffed: &'a mut Unstuffed,
    /// By component and block.
    masks: Vec<Vec<u64>>,
    scan: Option<Scan>,
}

impl<'a> BandReader<'a> {
    pub fn new(file: &'a [u8], unstuffed: &'a mut Unstuffed) -> Self {
        Self { file, unstuffed, masks: Vec::new(), scan: None }
    }

    /// Returns where the scan ends in the file.
    pub fn begin(&mut self, band: Band, table: &TableSpec) -> Result<usize, Error> {
        self.masks.resize(self.masks.len().max(band.component as usize + 1), Vec::new());
        let (table, bits) = (Table::new(table, Class::Band), Bits::new(&[], 0));
        let [next_block, end_block, end_byte] = [0; 3];
        self.scan =
            Some(Scan { band, table, bits, next_block, end_block, end_byte, quiet_blocks: 0 });
        self.unstuffed.fill(self.file, band.data_offset)
    }

    /// Adds the scan's share to its next block, or returns `None` if the data is damaged.
    pub fn read_block(&mut self, block: &mut Block) -> Option<()> {
        read_block(self, block)
    }
}

#[multiversion(targets("x86_64+bmi1+bmi2+movbe+popcnt+lzcnt"))]
fn read_block(reader: &mut BandReader, block: &mut Block) -> Option<()> {
    let scan = reader.scan.as_mut()?;
    let mut bits = scan.bits.moved_to(reader.unstuffed.data());
    if scan.next_block == scan.end_block {
        let interval = match scan.band.restart_interval {
            0 => usize::MAX,
            blocks => blocks as usize,
        };
        (bits, scan.end_byte) = reader.unstuffed.interval(scan.next_block / interval)?;
        (scan.end_block, scan.quiet_blocks) = (scan.next_block.saturating_add(interval), 0);
    }
    let masks = &mut reader.masks[scan.band.component as usize];
    if masks.len() == scan.next_block {
        masks.push(0);
    }
    let mask = &mut masks[scan.next_block];
    if scan.band.refines {
        refine(scan, &mut bits, block, mask)?;
    } else {
        read_first(scan, &mut bits, block, mask)?;
    }
    scan.quiet_blocks = scan.quiet_blocks.saturating_sub(1);
    scan.next_block += 1;
    scan.bits = bits.moved_to(&[]);
    bits.is_within(scan.end_byte).then_some(())
}

/// The next symbol's advance and value. None of them if it starts a run of quiet blocks.
#[inline(always)]
fn read_symbol(scan: &mut Scan, bits: &mut Bits) -> Option<Option<(u32, i16)>> {
    let symbol = scan.table.symbol(bits.peek())?;
    bits.refill()?;
    let buffer = bits.peek();
    bits.consume(symbol.0);
    if symbol.advance() == END_OF_BLOCK {
        scan.quiet_blocks = symbol.blocks(buffer);
        return Some(None);
    }
    Some(Some((symbol.advance(), symbol.value(buffer))))
}

#[inline(always)]
fn at(block: &mut Block, place: u32) -> &mut i16 {
    &mut block[usize::from(ZIGZAG[place as usize % 256]) % 64]
}

#[inline(always)]
fn read_first(scan: &mut Scan, bits: &mut Bits, block: &mut Block, mask: &mut u64) -> Option<()> {
    let Band { first, last, shift, .. } = scan.band;
    let mut place = first - 1;
    while scan.quiet_blocks == 0
        && place < last
        && let Some((advance, value)) = read_symbol(scan, bits)?
    {
        place += advance;
        if value != 0 {
            let (value, own) = (value.wrapping_shl(shift), place.min(63));
            *at(block, place) = value;
            *mask = *mask & !(1 << own) | u64::from(value != 0) << own;
        }
    }
    Some(())
}

#[inline(always)]
fn refine(scan: &mut Scan, bits: &mut Bits, block: &mut Block, mask: &mut u64) -> Option<()> {
    let Band { first, last, shift, .. } = scan.band;
    let band = u64::MAX << first & u64::MAX >> (63 - last);
    let known = band & *mask;
    let (mut zeros, mut uncorrected, mut corrections) = (band & !known, known, 0);
    while scan.quiet_blocks == 0
        && zeros | uncorrected != 0
        && let Some((advance, sign)) = read_symbol(scan, bits)?
    {
        // Most runs are short, and these steps take no branch.
        for step in 1..4 {
            zeros &= zeros.wrapping_sub((step < advance).into());
        }
        for _ in 4..advance {
            zeros &= zeros.wrapping_sub(1);
        }
        if sign.unsigned_abs() > u16::from(zeros != 0) {
            return None;
        }
        let (target, before) = (zeros & zeros.wrapping_neg(), !zeros & zeros.wrapping_sub(1));
        bits.append_to(&mut corrections, (uncorrected & before).count_ones())?;
        (zeros, uncorrected) = (zeros ^ target, uncorrected & !before);
        if sign != 0 {
            *at(block, target.trailing_zeros()) = sign << shift;
            *mask |= target;
        }
    }
    bits.append_to(&mut corrections, uncorrected.count_ones())?;
    let mut left = known;
    while corrections != 0 {
        let place = left.ilog2();
        let value = at(block, place);
        let step = (corrections as i16 & 1) << shift & !*value;
        *value = value.wrapping_add(if *value < 0 { -step } else { step });
        (left, corrections) = (left ^ 1 << place, corrections >> 1);
    }
    Some(())
}
