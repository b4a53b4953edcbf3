//! Parses the directory of a zip file. Every function gives none for bytes that make no sense.

use std::collections::HashMap;
use std::ops::Range;

use super::*;
use crate::cursor::Cursor;

/// The end of the directory lies within this many bytes of the file's.
pub(super) const TAIL: usize = 56 + 20 + 22 + u16::MAX as usize;

pub(super) fn is_ours(tail: &[u8]) -> bool {
    tail.ends_with(COMMENT)
}

/// Where the directory lies.
pub(super) fn locate(tail: &[u8], size: usize) -> Option<Range<usize>> {
    let at = tail.windows(4).rposition(|it| it == END.to_le_bytes())?;
    let [_, _, mut len, mut start] = Cursor(&tail[at..]).numbers([4, 8, 4, 4])?;
    if let Some(locator) = at.checked_sub(20)
        && tail[locator..].starts_with(&END_64_LOCATOR.to_le_bytes())
    {
        let end = Cursor(&tail[locator + 8..]).number(8)?.checked_sub(size - tail.len())?;
        let fields = tail.get(end..)?.strip_prefix(&END_64.to_le_bytes())?.get(36..)?;
        [len, start] = Cursor(fields).numbers([8, 8])?;
    }
    Some(start..start.checked_add(len).filter(|&end| end <= size)?)
}

/// The records by their names below the archive's folder. `file` is needed unless it is ours.
pub(super) fn records(
    directory: &[u8],
    mut end: usize,
    file: Option<&[u8]>,
) -> Option<HashMap<String, Record>> {
    let (mut cursor, mut found) = (Cursor(directory), Vec::new());
    while !cursor.0.is_empty() {
        found.push(entry(&mut cursor)?);
    }
    found.sort_by_key(|(_, record)| record.start);
    let place = |(name, Record { start: header, len, crc }): (&str, Record)| {
        let start = match file {
            None => end.checked_sub(len)?,
            Some(file) => {
                let fields = file.get(header..)?.strip_prefix(&LOCAL_HEADER.to_le_bytes())?;
                let [name_len, extra_len] = Cursor(fields.get(22..)?).numbers([2, 2])?;
                header + 30 + name_len + extra_len
            }
        };
        // Records that overlapped could make a small file stand for any amount of data.
        if start < header || start.checked_add(len)? > end {
            return None;
        }
        end = header;
        Some((name.split_once('/')?.1.into(), Record { start, len, crc }))
    };
    found.into_iter().rev().map(place).collect()
}

/// The record's start is that of its header.
fn entry<'a>(cursor: &mut Cursor<'a>) -> Option<(&'a str, Record)> {
    let [signature, _, method, _, crc, stored_len, len] = cursor.numbers([4, 6, 2, 4, 4, 4, 4])?;
    let [name_len, extra_len, comment_len, _, header] = cursor.numbers([2, 2, 2, 8, 4])?;
    let name = str::from_utf8(cursor.take(name_len)?).ok()?;
    let (mut extra, mut fields) = (Cursor(cursor.take(extra_len)?), [len, stored_len, header]);
    cursor.take(comment_len)?;
    while let Some(kind) = extra.number(2) {
        let mut wide = Cursor(extra.counted(2)?);
        for field in
            fields.iter_mut().filter(|it| **it == u32::MAX as usize && kind == usize::from(ZIP_64))
        {
            *field = wide.number(8)?;
        }
    }
    let is_plain = signature == DIRECTORY_HEADER as usize && method == 0;
    is_plain.then_some((name, Record { start: fields[2], len: fields[0], crc: crc as u32 }))
}
