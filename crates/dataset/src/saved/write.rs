//! Writes a saved index, or that of a pack.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray};
use arrow_select::take::take;
use forebay_store::{Bytes, Stop};
use forebay_tiers::Class;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::{
    FILE, FILE_MODIFIED, FILE_PART, FILE_SIZE, FILE_TAG, Header, NOTE, VERSION, with_files,
};
use crate::error::Fault;
use crate::formats::parquet_file::ParquetFile;
use crate::index::{BATCH_ROWS, OBJECT};
use crate::{Dataset, Error, Format, Meta};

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

    /// Adds rows as [`crate::read_saved_rows`] gives them.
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
