//! An index as a Parquet file: what `save_index` writes, and what makes shards a pack.
//!
//! Users keep these, so their layout is versioned; docs/formats.md states it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type, UInt32Type, UInt64Type};
use arrow_array::{ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow_select::take::take;
use forebay_store::{Bytes, Location, Object, Stop, Version};
use forebay_tiers::Class;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde::{Deserialize, Serialize};

use crate::error::{Fault, Outcome, refuse};
use crate::formats::Build;
use crate::formats::labels::labels;
use crate::formats::parquet_file::ParquetFile;
use crate::index::{BATCH_ROWS, OBJECT, offset_column, size_column};
use crate::{Dataset, Error, Format, Meta};

const VERSION: u32 = 1;
const NOTE: &str = "forebay";
const FILE: &str = "_file";
const FILE_SIZE: &str = "_file_size";
const FILE_MODIFIED: &str = "_file_modified";
const FILE_TAG: &str = "_file_tag";
const FILE_PART: &str = "_file_part";

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    version: u32,
    #[serde(flatten)]
    meta: Meta,
}

impl Header {
    pub fn of(file: &ParquetFile) -> Outcome<Option<Self>> {
        let Some(note) = file.note(NOTE) else { return Ok(None) };
        let version = serde_json::from_str::<serde_json::Value>(note)?["version"].clone();
        if version != VERSION {
            refuse!(
                "its format has version {version}, and this Forebay reads up to {VERSION}; upgrade it"
            );
        }
        Ok(Some(serde_json::from_str(note)?))
    }
}

/// Writes one, in memory.
pub struct SavedIndex {
    note: String,
    writer: Option<ArrowWriter<Vec<u8>>>,
}

impl SavedIndex {
    /// `meta` has the format of a pack or of an index.
    pub fn new(meta: Meta) -> Self {
        let header = Header {
            version: VERSION,
            meta: Meta { warnings: Vec::new(), names_files: false, ..meta },
        };
        Self { note: serde_json::to_string(&header).expect("it is plain data"), writer: None }
    }

    /// Adds rows that all lie in one shard of a pack.
    pub fn add_shard(&mut self, rows: &RecordBatch, name: &str, size: u64) -> Result<(), Error> {
        let names = StringArray::from_iter_values(std::iter::repeat_n(name, rows.num_rows()));
        let sizes = arrow_array::UInt64Array::from_value(size, rows.num_rows());
        self.add(&with_files(rows, vec![(FILE, Arc::new(names)), (FILE_SIZE, Arc::new(sizes))]))
    }

    /// Adds rows as [`read_saved_rows`] gives them.
    pub fn add(&mut self, rows: &RecordBatch) -> Result<(), Error> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => {
                let mut properties = WriterProperties::builder()
                    .set_compression(Compression::ZSTD(ZstdLevel::default()))
                    .set_statistics_enabled(EnabledStatistics::None)
                    .set_max_row_group_row_count(Some(16 * BATCH_ROWS))
                    .set_column_dictionary_enabled("key".into(), false)
                    .set_key_value_metadata(Some(vec![KeyValue::new(
                        NOTE.into(),
                        self.note.clone(),
                    )]));
                for field in
                    rows.schema_ref().fields().iter().filter(|it| it.name().starts_with("_offset."))
                {
                    let path = parquet::schema::types::ColumnPath::new(vec![field.name().clone()]);
                    properties = properties.set_column_dictionary_enabled(path.clone(), false);
                    properties =
                        properties.set_column_encoding(path, Encoding::DELTA_BINARY_PACKED);
                }
                // Arrow's readers look only at the schema's copy, and write that back.
                let noted = HashMap::from([(NOTE.to_string(), self.note.clone())]);
                let schema = Arc::new(rows.schema_ref().as_ref().clone().with_metadata(noted));
                let writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties.build()));
                self.writer.insert(writer.map_err(unwritable)?)
            }
        };
        writer.write(rows).map_err(unwritable)
    }

    /// The file's bytes.
    pub fn finish(self) -> Result<Bytes, Error> {
        let writer = self.writer.ok_or_else(|| unwritable("there are no samples"))?;
        Ok(writer.into_inner().map_err(unwritable)?.into())
    }
}

fn unwritable(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("cannot write the index: {cause}"))
}

/// The rows of a file that a [`SavedIndex`] wrote.
pub fn read_saved_rows(file: &Object, stop: &Stop) -> Result<Vec<RecordBatch>, Error> {
    ParquetFile::open(file, stop)
        .and_then(|it| it.all_rows(stop))
        .map_err(|fault| fault.of(&file.location))
}

/// Puts `files` in the place of the column of object numbers, or of other file columns.
fn with_files(rows: &RecordBatch, files: Vec<(&str, ArrayRef)>) -> RecordBatch {
    let own = rows
        .schema_ref()
        .fields()
        .iter()
        .map(|it| &**it.name())
        .zip(rows.columns().iter().cloned());
    let columns = own.filter(|it| it.0 != OBJECT && !it.0.starts_with(FILE)).chain(files);
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, it)| (name, it, true)))
        .expect("they have one length")
}

impl Dataset {
    /// Writes the selected rows, with the versions of their files, to `url`.
    pub fn save_index(&self, url: &std::ffi::OsStr, stop: &Stop) -> Result<(), Error> {
        let (index, target) = (self.index(), self.stores().locate(url)?);
        if index.windows.is_some() {
            return Err(unwritable("windows of tokens are computed; name their files instead"));
        }
        let holds_source = || {
            (0..index.object_count())
                .any(|it| index.location(it).is_ok_and(|it| it.below(&target.parent()).is_some()))
        };
        if target.name() == crate::PACK_INDEX
            && index.meta.format != Format::Folder
            && holds_source()
        {
            return Err(unwritable(format!(
                "as {target}, it would pass for all of that folder; give it another name"
            )));
        }
        // A slip of the hand must not replace a manifest or a pack's index with this.
        if let Some(old) = target.stat(stop)? {
            let header = match ParquetFile::open(&old, stop).and_then(|file| Header::of(&file)) {
                Err(Fault::Store(error)) => return Err(error.into()),
                header => header.ok().flatten(),
            };
            if header.is_none_or(|header| header.meta.format != Format::Index) {
                return Err(unwritable(format!("{target} exists, and is not a saved index")));
            }
        }
        let root = Some(index.root.to_string());
        let mut saved = SavedIndex::new(Meta { format: Format::Index, root, ..index.meta.clone() });
        for rows in self.rows().collect::<Vec<_>>().chunks(BATCH_ROWS) {
            let (rows, objects) = (index.gather(rows, |_| true), &index.objects);
            let of_rows = |column: &dyn arrow_array::Array| {
                take(column, &rows[OBJECT], None).map_err(unwritable)
            };
            let strict = arrow_cast::CastOptions { safe: false, ..Default::default() };
            let names = arrow_cast::cast_with_options(
                &of_rows(&objects.names)?,
                &arrow_schema::DataType::Utf8,
                &strict,
            );
            let files = vec![
                (
                    FILE,
                    names.map_err(|_| unwritable("the name of one of its files is not Unicode"))?,
                ),
                (FILE_SIZE, of_rows(&objects.sizes)?),
                (FILE_MODIFIED, of_rows(&objects.modified)?),
                (FILE_TAG, of_rows(&objects.tags)?),
                (FILE_PART, of_rows(&objects.parts)?),
            ];
            saved.add(&with_files(&rows, files))?;
        }
        Ok(target.write(saved.finish()?, Class::Cache, stop)?)
    }
}

/// A saved index has its files' versions. A pack may have been copied, so its shards are looked at.
pub(crate) fn build(build: &mut Build, file: &ParquetFile, header: Header) -> Outcome<Meta> {
    let (mut meta, mut files) = (header.meta, Files::default());
    let own_classes = meta.classes.clone();
    for group in 0..file.groups() {
        for rows in file.rows(group, build.stop)? {
            let rows = rows?;
            let Some(objects) = files.number(&rows, &meta) else {
                refuse!(
                    "its index is damaged: a column is missing, or a sample lies outside its file"
                );
            };
            let mut rows = with_files(&rows, vec![(OBJECT, Arc::new(objects))]);
            if let (Some(given), Ok(at)) = (build.classes, rows.schema_ref().index_of("label")) {
                let mut columns = rows.columns().to_vec();
                (columns[at], meta.classes) =
                    labels(&columns[at], Some(own_classes.clone()), Some(given))?;
                rows = RecordBatch::try_new(rows.schema(), columns)?;
            }
            build.writer.add_rows(rows)?;
        }
    }
    meta.names_files = meta.format == Format::Pack;
    if meta.names_files {
        if let Some(file) = files.list.iter().find(|file| file.name.contains('/')) {
            refuse!("its index names {}, which lies outside the pack", file.name);
        }
        let shards: Vec<_> = files.list.iter().map(|it| build.found.root.join(&it.name)).collect();
        for ((shard, now), then) in
            shards.iter().zip(Location::stat_all(&shards, build.stop)?).zip(&mut files.list)
        {
            match now {
                Some((size, version)) if size == then.size => then.version = version,
                Some((size, _)) => refuse!("its shard {shard} has {size} bytes, not {}", then.size),
                None => refuse!("its shard {shard} is missing"),
            }
        }
    }
    for file in &files.list {
        build.writer.add_object(file.name.as_ref(), file.size, &file.version, file.part);
    }
    Ok(meta)
}

struct File {
    name: String,
    size: u64,
    version: Version,
    part: i32,
}

#[derive(Default)]
struct Files {
    list: Vec<File>,
    /// Of those that hold several samples.
    numbers: HashMap<(String, i32), u32>,
}

impl Files {
    /// The number of each row's file; none if the rows make no sense.
    fn number(&mut self, rows: &RecordBatch, meta: &Meta) -> Option<UInt32Array> {
        let column = |name: &str| rows.column_by_name(name);
        let names = column(FILE)?.as_string_opt::<i32>()?;
        let sizes = column(FILE_SIZE)?.as_primitive_opt::<UInt64Type>()?;
        let modified = column(FILE_MODIFIED).and_then(|it| it.as_primitive_opt::<Int64Type>());
        let tags = column(FILE_TAG).and_then(|it| it.as_string_opt::<i64>());
        let parts = column(FILE_PART).and_then(|it| it.as_primitive_opt::<Int32Type>());
        let mut is_shared = vec![meta.is_embedded; rows.num_rows()];
        for field in meta.stored.iter().filter(|_| !meta.is_embedded) {
            let offsets = column(&offset_column(field))?.as_primitive_opt::<UInt64Type>()?;
            let lens = column(&size_column(field))?.as_primitive_opt::<UInt32Type>()?;
            for (row, place) in offsets.iter().zip(lens).enumerate() {
                let (Some(offset), Some(len)) = place else { continue };
                offset.checked_add(len.into()).filter(|&end| end <= sizes.value(row))?;
                is_shared[row] |= offset > 0;
            }
        }
        let mut last = None;
        let numbers = (0..rows.num_rows()).map(|row| {
            let (name, part) = (names.value(row), parts.map_or(0, |it| it.value(row)));
            if let Some((_, number)) = last.filter(|last: &(_, u32)| last.0 == (name, part)) {
                return number;
            }
            let next = self.list.len() as u32;
            let number = if is_shared[row] {
                *self.numbers.entry((name.into(), part)).or_insert(next)
            } else {
                next
            };
            if number == next {
                let (modified, tag) =
                    (modified.map_or(0, |it| it.value(row)), tags.map_or("", |it| it.value(row)));
                let version = Version { modified, tag: tag.into() };
                self.list.push(File { name: name.into(), size: sizes.value(row), version, part });
            }
            last = Some(((name, part), number));
            number
        });
        Some(UInt32Array::from_iter_values(numbers))
    }
}
