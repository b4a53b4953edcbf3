//! Files of token ids: flat ones, NumPy's, llm.c's, and Megatron's `.bin` with its `.idx`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::builder::{LargeListBuilder, UInt64Builder};
use arrow_array::{ArrayRef, UInt64Array};
use forebay_store::{Object, Stop};

use super::arrays::npy_header;
use super::{Build, count_and_example};
use crate::discover::has_extension;
use crate::error::{Outcome, refuse};
use crate::index::{CHUNK_ROWS, DOCUMENT_STARTS, Rows, TOKEN_COUNT};
use crate::{Boundaries, Cut, Format, Meta, TokenType};

/// Enough of a file to find its header, and to tell if it was given the wrong type.
const HEAD_BYTES: u64 = 4096;
pub(super) const MEGATRON_MAGIC: &[u8] = b"MMIDIDX\0\0\x01\0\0\0\0\0\0\0";
const MEGATRON_HEADER: u64 = 34;
const LLM_C_HEADER: u64 = 1024;
/// Far beyond any vocabulary, and far below most pairs of uint16 ids read as one.
const IMPLAUSIBLE_ID: u32 = 1 << 23;

pub(super) struct Layout {
    pub dtype: TokenType,
    pub first_byte: u64,
    pub tokens: u64,
    pub document_starts: Vec<u64>,
}

pub(super) fn build(build: &mut Build) -> Outcome<Meta> {
    let (Some(cut), found, stop) = (build.cut, build.found, build.stop) else {
        refuse!("tokens are cut into windows; open them with forebay.Tokens");
    };
    if found.files.len() > CHUNK_ROWS {
        refuse!("it has {} files; the limit is {CHUNK_ROWS}", found.files.len());
    }
    let indexes: HashMap<_, _> =
        found.annotations.iter().map(|it| (it.location.path(), it)).collect();
    let layouts = build.about_each(&found.files, |file| {
        let layout = match indexes.get(&*file.location.path().with_extension("idx")) {
            Some(index) => megatron(file, index, cut, stop)?,
            None if cut.boundaries == Some(Boundaries::Indexed) => {
                refuse!(
                    "it has no .idx that tells its documents; pass the id that ends them as eos="
                )
            }
            None if has_extension(file.location.name(), &["npy"]) => npy(file, stop)?,
            None => flat(file, cut.dtype, stop)?,
        };
        match cut.dtype.filter(|&it| it != layout.dtype) {
            Some(given) => refuse!("it holds {}, not {given}", layout.dtype),
            None => Ok(layout),
        }
    })?;
    let (dtype, name) = (layouts[0].dtype, |at: usize| found.name_of(&found.files[at]));
    if let Some(other) = layouts.iter().position(|it| it.dtype != dtype) {
        let [first, second] =
            [0, other].map(|at| format!("{} holds {}", name(at).display(), layouts[at].dtype));
        refuse!("{first}, but {second}; open them apart and use forebay.mix");
    }
    let longest = layouts.iter().map(|it| it.tokens).max().unwrap_or(0);
    if longest < cut.window {
        refuse!("its longest file has {longest} tokens, and a window has {}", cut.window);
    }
    let short = (0..layouts.len()).filter(|&at| layouts[at].tokens < cut.window);
    let what = "files are shorter than a window, and left out";
    let warning = count_and_example(what, short.map(|at| name(at).display().to_string()));

    let (mut rows, mut starts) =
        (Rows::new(&["tokens"]), LargeListBuilder::new(UInt64Builder::new()));
    let counts = UInt64Array::from_iter_values(layouts.iter().map(|it| it.tokens));
    for (file, layout) in found.files.iter().zip(layouts) {
        let object = build.add_file(file, 0);
        rows.push(&found.name_of(file).to_string_lossy(), object, [Some((layout.first_byte, 0))]);
        starts.values().append_slice(&layout.document_starts);
        starts.append(true);
    }
    let columns: [(_, ArrayRef); 2] =
        [(TOKEN_COUNT, Arc::new(counts)), (DOCUMENT_STARTS, Arc::new(starts.finish()))];
    build.writer.add_rows(rows.finish(columns.map(|(name, column)| (name.into(), column))))?;
    let natural =
        ["tokens", "positions"].into_iter().take(1 + usize::from(cut.boundaries.is_some()));
    Ok(Meta {
        format: Format::Tokens,
        stored: vec!["tokens".into()],
        natural: natural.map(String::from).collect(),
        cut: Some(Cut { dtype: Some(dtype), ..cut }),
        warnings: warning.into_iter().collect(),
        ..Meta::default()
    })
}

impl Layout {
    fn new(dtype: TokenType, first_byte: u64, tokens: u64) -> Self {
        Self { dtype, first_byte, tokens, document_starts: Vec::new() }
    }
}

fn npy(file: &Object, stop: &Stop) -> Outcome<Layout> {
    let (array, records) = npy_header(file, stop)?;
    let dtype = match &*array.dtype {
        "|u1" => TokenType::Uint8,
        "<i2" => TokenType::Int16,
        "<u2" => TokenType::Uint16,
        "<i4" => TokenType::Int32,
        "<u4" => TokenType::Uint32,
        "<i8" => TokenType::Int64,
        other => refuse!("its type is {other}; tokens are little-endian integers"),
    };
    Ok(Layout::new(dtype, records.first, records.count * records.len / dtype.bytes()))
}

pub(super) fn flat(file: &Object, given: Option<TokenType>, stop: &Stop) -> Outcome<Layout> {
    let head = file.read(0..file.size.min(HEAD_BYTES), stop)?;
    let words: Vec<_> = head.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it)).collect();
    // llm.c and modded-nanogpt begin with a date, a version and the count.
    if let [date @ (20240520 | 20240801), _, count, ..] = words[..] {
        let dtype = if date == 20240520 { TokenType::Uint16 } else { TokenType::Uint32 };
        if file.size != LLM_C_HEADER + u64::from(count) * dtype.bytes() {
            refuse!(
                "its header promises {count} tokens of {dtype}, but it has {} bytes",
                file.size
            );
        }
        return Ok(Layout::new(dtype, LLM_C_HEADER, count.into()));
    }
    if head.starts_with(b"\x93NUMPY") {
        return npy(file, stop);
    }
    let Some(dtype) = given else {
        refuse!("a flat file does not say its type; pass dtype=\"uint16\" or \"uint32\"");
    };
    let is_mostly = |test: fn(u32) -> bool| {
        words.len() >= 64 && 10 * words.iter().filter(|&&it| test(it)).count() > 9 * words.len()
    };
    match dtype.bytes() {
        width if !file.size.is_multiple_of(width) => {
            refuse!("its {} bytes are not whole {dtype} tokens", file.size)
        }
        // Every other token would be one of the first few ids.
        2 if is_mostly(|it| it >> 16 < 4 && it as u16 >= 4) => {
            refuse!("it holds 32-bit ids, not {dtype}")
        }
        4 if words
            .iter()
            .filter(|&&it| (IMPLAUSIBLE_ID..u32::MAX - IMPLAUSIBLE_ID).contains(&it))
            .count()
            * 4
            > words.len() =>
        {
            refuse!("as {dtype} its ids would be in the millions; it likely holds uint16")
        }
        width => Ok(Layout::new(dtype, 0, file.size / width)),
    }
}

/// After the header come each sequence's length, each one's first byte, and each document's first
/// sequence.
pub(super) fn megatron(file: &Object, index: &Object, cut: Cut, stop: &Stop) -> Outcome<Layout> {
    let header = index.read(0..index.size.min(MEGATRON_HEADER), stop)?;
    let Some([code, counts @ ..]) = header.strip_prefix(MEGATRON_MAGIC) else {
        refuse!("its .idx is not Megatron's memory-mapped index of version 1");
    };
    let dtype = match code {
        1 => TokenType::Uint8,
        3 => TokenType::Int16,
        4 => TokenType::Int32,
        5 => TokenType::Int64,
        8 => TokenType::Uint16,
        _ => refuse!("its .idx has the type code {code}, which is no type of token ids"),
    };
    let numbers =
        |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)));
    let (sequences, documents) = match numbers(counts)[..] {
        [a, b]
            if u128::from(MEGATRON_HEADER) + 12 * u128::from(a) + 8 * u128::from(b)
                <= index.size.into() =>
        {
            (a, b)
        }
        _ => refuse!("its .idx is cut short"),
    };
    let (pointers_at, documents_at) =
        (MEGATRON_HEADER + 4 * sequences, MEGATRON_HEADER + 12 * sequences);
    let mut end = 0;
    if sequences > 0 {
        let last = index.read(pointers_at - 4..pointers_at, stop)?;
        let len = u64::from(u32::from_le_bytes(last.as_chunks().0[0])) * dtype.bytes();
        end = numbers(&index.read(documents_at - 8..documents_at, stop)?)[0].saturating_add(len);
    }
    if end != file.size {
        refuse!("it has {} bytes, but its .idx is for {end}", file.size);
    }
    let mut layout = Layout::new(dtype, 0, end / dtype.bytes());
    if cut.boundaries == Some(Boundaries::Indexed) {
        let bytes = index.read(pointers_at..documents_at + 8 * documents, stop)?;
        let (pointers, firsts) = bytes.as_chunks().0.split_at(sequences as usize);
        // The last entry only marks the end.
        let starts = firsts.iter().filter_map(|it| pointers.get(u64::from_le_bytes(*it) as usize));
        layout.document_starts = starts.map(|it| u64::from_le_bytes(*it) / dtype.bytes()).collect();
        layout.document_starts.dedup();
        if !layout.document_starts.is_sorted() {
            refuse!("its .idx is damaged: the documents are not in order");
        } else if layout.document_starts.last() > Some(&layout.tokens) {
            refuse!("its .idx is damaged: a document starts past the last token");
        }
    }
    Ok(layout)
}
