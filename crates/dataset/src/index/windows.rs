//! Windows of tokens. They are computed, not stored: the index has only a row for each file.

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{LargeListArray, RecordBatch};
use forebay_store::{CELL, Piece};
use serde::{Deserialize, Serialize};

use super::{Chunk, Fingerprint, Rows};

/// For each file, the count of its tokens.
pub(crate) const TOKEN_COUNT: &str = "_file_tokens";
/// For each file, the tokens at which documents start, if they are wanted from an `.idx`.
pub(crate) const DOCUMENT_STARTS: &str = "_file_documents";

/// How a token id is stored, little-endian.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "NumPy's names")]
pub enum TokenType {
    Uint8,
    Int16,
    Uint16,
    Int32,
    Uint32,
    Int64,
}

impl TokenType {
    pub(crate) fn bytes(self) -> u64 {
        match self {
            Self::Uint8 => 1,
            Self::Int16 | Self::Uint16 => 2,
            Self::Int32 | Self::Uint32 => 4,
            Self::Int64 => 8,
        }
    }

    /// Fills `ids` from their stored bytes.
    #[inline(always)]
    pub fn widen(self, bytes: &[u8], ids: &mut [i64]) {
        macro_rules! from {
            ($type:ty) => {
                for (id, bytes) in ids.iter_mut().zip(bytes.as_chunks().0) {
                    *id = <$type>::from_le_bytes(*bytes).into();
                }
            };
        }
        match self {
            Self::Uint8 => from!(u8),
            Self::Int16 => from!(i16),
            Self::Uint16 => from!(u16),
            Self::Int32 => from!(i32),
            Self::Uint32 => from!(u32),
            Self::Int64 => from!(i64),
        }
    }
}

impl std::fmt::Display for TokenType {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Where documents end.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Serialize, Deserialize)]
pub enum Boundaries {
    /// After each token of this id.
    After(i64),
    /// Where Megatron's `.idx` says.
    Indexed,
}

/// How files of tokens are cut up.
#[derive(Clone, Copy, Debug, Hash, Serialize, Deserialize)]
pub struct Cut {
    /// The tokens of a window.
    pub window: u64,
    /// From the start of one to that of the next.
    pub stride: u64,
    /// Only a flat file does not say it itself.
    pub dtype: Option<TokenType>,
    /// Set if documents are wanted.
    pub boundaries: Option<Boundaries>,
}

impl Cut {
    pub(crate) fn windows_in(&self, tokens: u64) -> u64 {
        tokens.checked_sub(self.window).map_or(0, |rest| rest / self.stride + 1)
    }
}

/// The windows of all files. None reaches from one file into the next.
pub struct Windows {
    /// How they are cut.
    pub cut: Cut,
    /// How their tokens are stored.
    pub dtype: TokenType,
    /// For each file, the row after its last window.
    ends: Vec<u64>,
    files: Chunk,
    documents: LargeListArray,
    pub(super) fingerprint: u64,
}

impl Windows {
    pub(super) fn new(cut: Cut, files: Chunk) -> Option<Self> {
        let counts = files.batch[TOKEN_COUNT].as_primitive::<UInt64Type>().values();
        let (mut fingerprint, mut ends) = (Fingerprint::default(), Vec::new());
        for (name, count) in files.keys.iter().flatten().zip(counts) {
            fingerprint.add(&format!("{name} {count} {} {}", cut.window, cut.stride), None);
            ends.push(ends.last().unwrap_or(&0) + cut.windows_in(*count));
        }
        let (documents, fingerprint) =
            (files.batch[DOCUMENT_STARTS].as_list().clone(), fingerprint.finish());
        Some(Self { cut, dtype: cut.dtype?, ends, files, documents, fingerprint })
    }

    pub(super) fn len(&self) -> usize {
        self.ends.last().map_or(0, |&it| it as usize)
    }

    /// A window's file, and its first token there.
    fn place(&self, row: usize) -> (usize, u64) {
        let file = self.ends.partition_point(|&end| end <= row as u64);
        let before = file.checked_sub(1).map_or(0, |it| self.ends[it]);
        (file, (row as u64 - before) * self.cut.stride)
    }

    pub(super) fn key(&self, row: usize) -> String {
        let (file, token) = self.place(row);
        format!("{}#{token}", self.files.keys.value(file))
    }

    pub(super) fn piece(&self, row: usize) -> Piece {
        let ((file, token), width) = (self.place(row), self.dtype.bytes());
        let offset = self.files.places[0].0.value(file) + token * width;
        Piece { object: file as u32, offset, len: self.cut.window * width, keep: self.cell() > 0 }
    }

    /// The cache leaves eight bytes free for each cell, and overlapping windows need that room.
    /// Zero if they overlap so much that the cache cannot hold them.
    pub(super) fn cell(&self) -> u64 {
        let overlap = self.cut.window.saturating_sub(self.cut.stride) * self.dtype.bytes();
        (self.cut.stride * self.dtype.bytes() / (1 + overlap.div_ceil(8))).min(CELL)
    }

    /// The columns that an index would have stored for these rows.
    pub(super) fn rows(&self, numbers: impl Iterator<Item = usize>) -> RecordBatch {
        let mut rows = Rows::new(&["tokens"]);
        for (row, piece) in numbers.map(|row| (row, self.piece(row))) {
            rows.push(&self.key(row), piece.object, [Some((piece.offset, piece.len))]);
        }
        rows.finish([])
    }

    /// The places in a window, after its first, at which a document starts.
    pub fn boundaries(&self, row: usize, ids: &[i64]) -> Vec<usize> {
        if let Some(Boundaries::After(end)) = self.cut.boundaries {
            return (1..ids.len()).filter(|at| ids[at - 1] == end).collect();
        }
        let (file, first) = self.place(row);
        let starts = self.documents.value(file);
        let starts = starts.as_primitive::<UInt64Type>().values();
        let later = starts[starts.partition_point(|&it| it <= first)..].iter();
        later.map(|it| (it - first) as usize).take_while(|&it| it < ids.len()).collect()
    }
}
