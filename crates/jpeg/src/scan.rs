//! Reads chosen MCUs (minimum coded units) out of a sequential, Huffman-coded scan.

use multiversion::multiversion;

use crate::Error;
use crate::bits::Bits;
use crate::huffman::{Class, END_OF_BLOCK, Table, TableSpec};
use crate::unstuff::Unstuffed;

/// The coefficients of 8 x 8 values, row by row.
pub(crate) type Block = [i16; 64];

/// Where each place of the zigzag order lies in a block. Like libjpeg, we let a run that
/// overshoots land on the last coefficient.
pub(crate) const ZIGZAG: [u8; 256] = {
    let mut order = [63; 256];
    let (mut place, mut diagonal) = (0, 0);
    while diagonal < 15 {
        let mut step = 0;
        while step <= diagonal {
            let row = if diagonal % 2 == 1 { step } else { diagonal - step };
            if row < 8 && diagonal - row < 8 {
                order[place] = row * 8 + diagonal - row;
                place += 1;
            }
            step += 1;
        }
        diagonal += 1;
    }
    order
};

/// Files from one encoder often share their tables, and building them would dominate a thumbnail.
const TABLES_KEPT: usize = 8;

pub(crate) struct ScanSpec<'a> {
    pub data_offset: usize,
    pub restart_interval: u32,
    pub components: Vec<ComponentSpec<'a>>,
}

pub(crate) struct ComponentSpec<'a> {
    pub blocks: usize,
    pub dc: &'a TableSpec,
    pub ac: &'a TableSpec,
}

/// Memory that one thread reuses from file to file.
#[derive(Default)]
pub struct Workspace {
    pub(crate) unstuffed: Unstuffed,
    tables: Vec<Box<Table>>,
}

impl Workspace {
    pub(crate) fn reader(&mut self, file: &[u8], scan: &ScanSpec) -> Result<ScanReader<'_>, Error> {
        self.unstuffed.fill(file, scan.data_offset)?;
        self.tables.drain(..self.tables.len().saturating_sub(TABLES_KEPT));
        let positions: Vec<_> = (scan.components.iter())
            .map(|spec| (self.table(spec.dc, Class::Dc), self.table(spec.ac, Class::Ac)))
            .collect();
        let mut blocks = Vec::with_capacity(10);
        for (component, (spec, (dc, ac))) in scan.components.iter().zip(positions).enumerate() {
            let coding = BlockCoding { component, dc: &self.tables[dc], ac: &self.tables[ac] };
            blocks.extend(std::iter::repeat_n(coding, spec.blocks));
        }
        Ok(ScanReader {
            unstuffed: &self.unstuffed,
            interval: if scan.restart_interval == 0 { u32::MAX } else { scan.restart_interval },
            blocks,
            bits: Bits::new(&[], 0),
            predictions: [0; 4],
            next_mcu: 0,
            end_mcu: 0,
            end_byte: 0,
        })
    }

    fn table(&mut self, spec: &TableSpec, class: Class) -> usize {
        self.tables.iter().position(|table| table.is_for(spec, class)).unwrap_or_else(|| {
            self.tables.push(Table::new(spec, class));
            self.tables.len() - 1
        })
    }
}

#[derive(Clone, Copy)]
struct BlockCoding<'a> {
    component: usize,
    dc: &'a Table,
    ac: &'a Table,
}

pub(crate) struct ScanReader<'a> {
    unstuffed: &'a Unstuffed,
    interval: u32,
    blocks: Vec<BlockCoding<'a>>,
    bits: Bits<'a>,
    /// Each component's last DC value.
    predictions: [i16; 4],
    next_mcu: u32,
    /// Where the current restart interval ends.
    end_mcu: u32,
    end_byte: usize,
}

impl ScanReader<'_> {
    pub fn blocks_per_mcu(&self) -> usize {
        self.blocks.len()
    }

    /// Decodes MCU `index` into zeroed blocks, or returns `None` if the data is damaged.
    /// Indices must rise from call to call.
    pub fn read_mcu(&mut self, index: u32, blocks: &mut [Block]) -> Option<()> {
        if index >= self.end_mcu {
            self.enter_interval(index / self.interval)?;
        }
        if index > self.next_mcu {
            skip_mcus(self, index - self.next_mcu)?;
        }
        self.next_mcu = index + 1;
        decode_mcu(self, blocks)?;
        self.bits.is_within(self.end_byte).then_some(())
    }

    fn enter_interval(&mut self, number: u32) -> Option<()> {
        (self.bits, self.end_byte) = self.unstuffed.interval(number as usize)?;
        self.predictions = [0; 4];
        self.next_mcu = number * self.interval;
        self.end_mcu = self.next_mcu.saturating_add(self.interval);
        Some(())
    }
}

/// Consumes one symbol, and returns its advance and its value.
#[inline(always)]
fn read_symbol(bits: &mut Bits, table: &Table) -> Option<(u32, i16)> {
    let symbol = table.symbol(bits.peek())?;
    bits.refill()?;
    let value = symbol.value(bits.peek());
    bits.consume(symbol.0);
    Some((symbol.advance(), value))
}

#[inline(always)]
fn read_dc(bits: &mut Bits, coding: &BlockCoding, predictions: &mut [i16; 4]) -> Option<i16> {
    let prediction = &mut predictions[coding.component % 4];
    *prediction = prediction.wrapping_add(read_symbol(bits, coding.dc)?.1);
    Some(*prediction)
}

#[multiversion(targets("x86_64+bmi1+bmi2+movbe"))]
fn decode_mcu(reader: &mut ScanReader, blocks: &mut [Block]) -> Option<()> {
    let mut bits = reader.bits;
    for (coding, block) in reader.blocks.iter().zip(blocks) {
        block[0] = read_dc(&mut bits, coding, &mut reader.predictions)?;
        let mut place = 0;
        while place < 63 {
            // A symbol without a value writes a zero over a zero, which is cheaper than a branch.
            let pair = coding.ac.pair(bits.peek());
            let mut write =
                |place: u32, value| block[usize::from(ZIGZAG[place as usize % 256]) % 64] = value;
            let first_place = place + u32::from(pair.advances[0]);
            if pair.bits != 0 && first_place < 63 {
                bits.refill()?;
                bits.consume(pair.bits.into());
                place = first_place + u32::from(pair.advances[1]);
                write(first_place, pair.values[0]);
                write(place, pair.values[1]);
            } else {
                let (advance, value) = read_symbol(&mut bits, coding.ac)?;
                place += advance;
                write(place, value);
            }
        }
    }
    reader.bits = bits;
    Some(())
}

#[multiversion(targets("x86_64+bmi1+bmi2+movbe"))]
fn skip_mcus(reader: &mut ScanReader, count: u32) -> Option<()> {
    const { assert!(END_OF_BLOCK > 63) };
    let mut bits = reader.bits;
    for _ in 0..count {
        for coding in &reader.blocks {
            read_dc(&mut bits, coding, &mut reader.predictions)?;
            let mut place = 0;
            while place < 63 {
                let stride = coding.ac.stride(bits.peek());
                if stride.0 != 0 && place + stride.lead() < 63 {
                    bits.refill()?;
                    bits.consume(stride.0);
                    place += stride.advance();
                } else {
                    place += read_symbol(&mut bits, coding.ac)?.0;
                }
            }
        }
    }
    reader.bits = bits;
    Some(())
}
