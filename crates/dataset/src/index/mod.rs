//! The table that every format fills: where each sample's bytes lie, and its columns.
//!
//! It is Arrow data in one blob of the node cache, mapped by every rank. Rows come in chunks of a
//! fixed length, so it can be written without ever being whole in memory. All stored fields of a row
//! lie in one object, whose number points into a second table.

mod fingerprint;
mod meta;
mod read;
mod windows;
mod write;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type, UInt32Type, UInt64Type};
use arrow_array::{
    Array, ArrayRef, DictionaryArray, Int32Array, Int64Array, LargeBinaryArray, LargeStringArray,
    RecordBatch, StringArray, UInt32Array, UInt64Array,
};
pub(crate) use fingerprint::Fingerprint;
use forebay_store::{CELL, Catalog, Key, Location, Object, Piece, Stores, Version};
pub use meta::{ArrayType, Format, Meta, RawImage};
pub use windows::{Boundaries, Cut, TokenType, Windows};
pub(crate) use windows::{DOCUMENT_STARTS, TOKEN_COUNT};
pub(crate) use write::IndexWriter;
pub use write::Rows;

/// The kernel maps megabytes at a time. Columns must be longer than that, or the keys, which an epoch
/// never reads, become resident along with the rest.
pub(crate) const CHUNK_ROWS: usize = 1 << 19;
/// How many rows are handled at a time on their way into or out of an index.
pub(crate) const BATCH_ROWS: usize = 1 << 14;
pub(crate) const OBJECT: &str = "_object";

pub(crate) fn offset_column(field: &str) -> String {
    format!("_offset.{field}")
}

pub(crate) fn size_column(field: &str) -> String {
    format!("_size.{field}")
}

/// Whether a column says where bytes lie.
pub(crate) fn is_place(name: &str) -> bool {
    ["_offset.", "_size.", "_file", OBJECT].iter().any(|start| name.starts_with(start))
}

/// Whether users do not see a column.
fn is_hidden(name: &str) -> bool {
    is_place(name) || is_mask(name)
}

/// Whether a column holds masks, which are large and only read to be drawn.
pub(crate) fn is_mask(name: &str) -> bool {
    name.starts_with("_mask")
}

/// Every column may have gaps, so that all batches of an index have one schema.
pub(crate) fn batch_of(
    columns: impl IntoIterator<Item = (impl AsRef<str>, ArrayRef)>,
) -> RecordBatch {
    let nullable = columns.into_iter().map(|(name, column)| (name, column, true));
    RecordBatch::try_from_iter_with_nullable(nullable).expect("the columns have one length")
}

/// The name of a source's own column or field, moved out of the way of ours.
pub(crate) fn free_name(name: &str) -> String {
    match name.to_lowercase().as_str() {
        "row" | "key" | "size" | "image" | "class_name" => format!("{name}_"),
        _ if is_hidden(name) => format!("_{name}"),
        _ => name.into(),
    }
}

#[derive(Clone)]
pub(crate) struct Chunk {
    pub batch: RecordBatch,
    keys: StringArray,
    objects: UInt32Array,
    /// Offsets and sizes, for each stored field.
    places: Vec<(UInt64Array, UInt32Array)>,
    labels: Option<Int64Array>,
}

impl Chunk {
    fn new(batch: RecordBatch, stored: &[String]) -> Option<Self> {
        let column = |name: &str| batch.column_by_name(name);
        let place = |field: &String| {
            let offsets = column(&offset_column(field))?.as_primitive_opt::<UInt64Type>()?;
            let sizes = column(&size_column(field))?.as_primitive_opt::<UInt32Type>()?;
            Some((offsets.clone(), sizes.clone()))
        };
        Some(Self {
            keys: column("key")?.as_string_opt()?.clone(),
            objects: column(OBJECT)?.as_primitive_opt()?.clone(),
            places: stored
                .iter()
                .map(place)
                .collect::<Option<_>>()
                .filter(|it: &Vec<_>| !it.is_empty())?,
            labels: column("label").and_then(|it| it.as_primitive_opt::<Int64Type>()).cloned(),
            batch,
        })
    }
}

pub(crate) struct Objects {
    /// Paths below the root, absolute paths or URLs.
    pub names: LargeBinaryArray,
    pub sizes: UInt64Array,
    pub modified: Int64Array,
    pub tags: LargeStringArray,
    /// For embedded fields, the row group.
    pub parts: Int32Array,
}

pub(crate) struct Index {
    pub meta: Meta,
    pub root: Location,
    pub stores: Arc<Stores>,
    /// Changes with the source's listing.
    pub signature: Key,
    /// Of all rows. It is stored, as working it out would make every key resident.
    pub fingerprint: u64,
    pub chunks: Vec<Chunk>,
    /// If set, these are the rows, and the chunks only describe their files.
    pub windows: Option<Windows>,
    pub objects: Objects,
    class_names: ArrayRef,
}

impl Index {
    pub fn len(&self) -> usize {
        if let Some(windows) = &self.windows {
            return windows.len();
        }
        self.chunks.last().map_or(0, |last| (self.chunks.len() - 1) * CHUNK_ROWS + last.keys.len())
    }

    pub fn chunk_of(&self, row: usize) -> (&Chunk, usize) {
        (&self.chunks[row / CHUNK_ROWS], row % CHUNK_ROWS)
    }

    /// The stored columns of a chunk's worth of rows.
    pub fn chunk(&self, number: usize) -> RecordBatch {
        match &self.windows {
            Some(windows) => windows.rows((number * CHUNK_ROWS..self.len()).take(CHUNK_ROWS)),
            None => self.chunks[number].batch.clone(),
        }
    }

    pub fn chunk_count(&self) -> usize {
        self.len().div_ceil(CHUNK_ROWS)
    }

    pub fn key(&self, row: usize) -> Cow<'_, str> {
        if let Some(windows) = &self.windows {
            return windows.key(row).into();
        }
        let (chunk, at) = self.chunk_of(row);
        chunk.keys.value(at).into()
    }

    pub fn has_labels(&self) -> bool {
        self.chunks[0].labels.is_some()
    }

    pub fn label(&self, row: usize) -> Option<i64> {
        let (chunk, at) = self.has_labels().then(|| self.chunk_of(row))?;
        chunk.labels.as_ref().filter(|labels| labels.is_valid(at)).map(|labels| labels.value(at))
    }

    pub fn object_of(&self, row: usize) -> u32 {
        if let Some(windows) = &self.windows {
            return windows.piece(row).object;
        }
        let (chunk, at) = self.chunk_of(row);
        chunk.objects.value(at)
    }

    /// None if the row lacks that stored field.
    pub fn piece(&self, row: usize, field: usize) -> Option<Piece> {
        if let Some(windows) = &self.windows {
            return Some(windows.piece(row));
        }
        let (chunk, at) = self.chunk_of(row);
        let (object, (offsets, sizes)) = (chunk.objects.value(at), &chunk.places[field]);
        sizes.is_valid(at).then(|| Piece {
            object,
            offset: offsets.value(at),
            len: sizes.value(at).into(),
            keep: true,
        })
    }

    pub fn object_count(&self) -> u32 {
        self.objects.sizes.len() as u32
    }

    pub fn object_name(&self, number: u32) -> &OsStr {
        OsStr::from_bytes(self.objects.names.value(number as usize))
    }

    pub fn location(&self, number: u32) -> Result<Location, forebay_store::Error> {
        self.stores.resolve(&self.root, self.object_name(number))
    }

    pub fn size_and_version(&self, number: u32) -> (u64, Version) {
        let (Objects { sizes, modified, tags, .. }, at) = (&self.objects, number as usize);
        (sizes.value(at), Version { modified: modified.value(at), tag: tags.value(at).into() })
    }

    /// The file itself, even if its samples are embedded.
    pub fn file(&self, number: u32) -> Result<Object, forebay_store::Error> {
        let (size, version) = self.size_and_version(number);
        Ok(Object { location: self.location(number)?, size, version })
    }

    /// The columns that users see, for some rows of the stored ones.
    pub fn public(&self, stored: &RecordBatch, rows: Int64Array) -> RecordBatch {
        let sizes = stored[&size_column(&self.meta.stored[0])].as_primitive::<UInt32Type>();
        let mut columns: Vec<(&str, ArrayRef)> = vec![
            ("row", Arc::new(rows)),
            ("key", stored["key"].clone()),
            ("size", Arc::new(sizes.unary::<_, UInt64Type>(u64::from))),
        ];
        for (field, column) in stored.schema_ref().fields().iter().zip(stored.columns()) {
            if field.name() != "key" && !is_hidden(field.name()) {
                columns.push((field.name(), column.clone()));
            }
            if let ("label", Some(labels)) =
                (&**field.name(), column.as_primitive_opt::<Int64Type>())
            {
                let known = 0..self.meta.classes.len() as i64;
                let classes =
                    labels.unary_opt(|label| known.contains(&label).then_some(label as i32));
                let names = DictionaryArray::<Int32Type>::new(classes, self.class_names.clone());
                columns.push(("class_name", Arc::new(names)));
            }
        }
        batch_of(columns)
    }

    /// The stored columns of these rows, of which there should be at most a chunk's worth.
    pub fn gather(&self, rows: &[usize], wanted: impl Fn(&str) -> bool) -> RecordBatch {
        if let Some(windows) = &self.windows {
            return windows.rows(rows.iter().copied());
        }
        let mut used: Vec<_> = rows.iter().map(|row| row / CHUNK_ROWS).chain([0]).collect();
        used.sort_unstable();
        used.dedup();
        let place =
            |row: &usize| (used.partition_point(|&it| it < row / CHUNK_ROWS), row % CHUNK_ROWS);
        let places: Vec<_> = rows.iter().map(place).collect();
        let fields = self.chunks[0].batch.schema_ref().fields().iter().enumerate();
        let columns = fields.filter(|(_, field)| wanted(field.name())).map(|(number, field)| {
            let parts: Vec<_> =
                used.iter().map(|&it| &**self.chunks[it].batch.column(number)).collect();
            let column = arrow_select::interleave::interleave(&parts, &places);
            (field.name(), column.expect("chunks have one schema"))
        });
        batch_of(columns)
    }
}

impl Catalog for Index {
    fn object(&self, number: u32) -> Result<Object, forebay_store::Error> {
        let file = self.file(number)?;
        Ok(match self.meta.is_embedded {
            true => {
                crate::formats::embedded::unpacked(&file, self.objects.parts.value(number as usize))
            }
            false => file,
        })
    }

    fn cell(&self) -> u64 {
        if let Some(windows) = &self.windows {
            return windows.cell().max(1);
        }
        // The rows of an array lie back to back, however short they are.
        let first = self.meta.array.as_ref().and_then(|_| self.piece(0, 0));
        first.map_or(CELL, |piece| piece.len.clamp(1, CELL))
    }
}
