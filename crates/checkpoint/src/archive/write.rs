//! Lays out an archive before its records are copied.

use std::ops::Range;

use crc32fast::Hasher;

use super::*;

const FOLDER: &str = "archive/";
const ALIGNMENT: usize = 64;
/// The least version of the format that has zip64.
const ZIP_VERSION: u16 = 45;
const NAMES_ARE_UTF8: u16 = 1 << 11;
const FIRST_OF_JANUARY_1980: u16 = 0x21;
/// The extra field that PyTorch pads with.
const PADDING: u16 = u16::from_le_bytes(*b"FB");
/// Without the name, the padding or the comment.
const LOCAL_BYTES: usize = 30 + 20 + 4;
const DIRECTORY_BYTES: usize = 46 + 28;
const END_BYTES: usize = 56 + 20 + 22;

macro_rules! put {
    ($out:expr, $($value:expr),*) => {{ $($out.extend_from_slice(&$value.to_le_bytes());)* }};
}

/// The place of every record.
pub(crate) struct Blueprint {
    records: Vec<(String, Range<usize>)>,
    pub size: usize,
}

impl Blueprint {
    pub fn new(records: impl IntoIterator<Item = (String, usize)>) -> Self {
        let (mut end, mut directory) = (0, END_BYTES + COMMENT.len());
        let place = |(name, len): (String, usize)| {
            let name_len = FOLDER.len() + name.len();
            let start = (end + LOCAL_BYTES + name_len).next_multiple_of(ALIGNMENT);
            (end, directory) = (start + len, directory + DIRECTORY_BYTES + name_len);
            (name, start..end)
        };
        let records = records.into_iter().map(place).collect();
        Self { records, size: end + directory }
    }

    /// Each record's part of `buffer`.
    pub fn places<'a>(&self, mut buffer: &'a mut [u8]) -> impl Iterator<Item = &'a mut [u8]> {
        let mut passed = 0;
        self.records.iter().map(move |(_, range)| {
            let (own, rest) = std::mem::take(&mut buffer).split_at_mut(range.end - passed);
            let own = &mut own[range.start - passed..];
            (buffer, passed) = (rest, range.end);
            own
        })
    }

    /// Writes all that surrounds the records, and returns the CRC of the whole file.
    pub fn finish(&self, buffer: &mut [u8], crcs: impl IntoIterator<Item = u32>) -> u32 {
        let (mut local, mut directory, mut whole, mut end) = (vec![], vec![], Hasher::new(), 0);
        for ((name, range), crc) in self.records.iter().zip(crcs) {
            let (len, name_len) = (range.len() as u64, FOLDER.len() + name.len());
            let common = |out: &mut Vec<u8>| {
                put!(out, ZIP_VERSION, NAMES_ARE_UTF8, 0_u16, 0_u16, FIRST_OF_JANUARY_1980);
                put!(out, crc, u32::MAX, u32::MAX, name_len as u16);
            };
            let padding = (range.start - end - LOCAL_BYTES - name_len) as u16;
            local.clear();
            put!(local, LOCAL_HEADER);
            common(&mut local);
            put!(local, 24 + padding);
            local.extend(FOLDER.bytes().chain(name.bytes()));
            put!(local, ZIP_64, 16_u16, len, len, PADDING, padding);
            local.resize(range.start - end, b'Z');
            buffer[end..range.start].copy_from_slice(&local);
            whole.update(&local);
            whole.combine(&Hasher::new_with_initial_len(crc, len));

            put!(directory, DIRECTORY_HEADER, ZIP_VERSION);
            common(&mut directory);
            put!(directory, 28_u16, 0_u16, 0_u16, 0_u16, 0_u32, u32::MAX);
            directory.extend(FOLDER.bytes().chain(name.bytes()));
            put!(directory, ZIP_64, 24_u16, len, len, end as u64);
            end = range.end;
        }
        let (count, start, len) = (self.records.len() as u64, end as u64, directory.len() as u64);
        put!(directory, END_64, 44_u64, ZIP_VERSION, ZIP_VERSION, 0_u64, count, count, len, start);
        put!(directory, END_64_LOCATOR, 0_u32, start + len, 1_u32);
        put!(directory, END, 0_u32, u32::MAX, u32::MAX, u32::MAX, COMMENT.len() as u16);
        directory.extend_from_slice(COMMENT);
        buffer[end..self.size].copy_from_slice(&directory);
        whole.update(&directory);
        whole.finalize()
    }
}
