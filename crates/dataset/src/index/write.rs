//! Writes an index: the rows and the objects as Arrow streams, the metadata, where each ends,
//! and the fingerprint.

use std::ffi::OsStr;
use std::io::Write;
use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, Int32Builder, Int64Builder, LargeBinaryBuilder, LargeStringBuilder,
    StringBuilder, UInt32Builder, UInt64Builder,
};
use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::writer::StreamWriter;
use arrow_select::coalesce::BatchCoalescer;
use forebay_store::{Blob, BlobWriter, Version};

use super::{CHUNK_ROWS, Fingerprint, Meta, OBJECT, batch_of, offset_column, size_column};
use crate::error::{Outcome, refuse};

/// Rows in the making: their keys, and where their bytes lie.
pub struct Rows {
    keys: StringBuilder,
    objects: UInt32Builder,
    places: Vec<(String, UInt64Builder, UInt32Builder)>,
}

impl Rows {
    /// For rows with these stored fields.
    pub fn new(stored: &[impl AsRef<str>]) -> Self {
        let place = |name: &str| (name.into(), UInt64Builder::new(), UInt32Builder::new());
        let places = stored.iter().map(|name| place(name.as_ref())).collect();
        Self { keys: StringBuilder::new(), objects: UInt32Builder::new(), places }
    }

    /// Adds a row, with the offset and size of each stored field that it has.
    pub fn push(
        &mut self,
        key: &str,
        object: u32,
        places: impl IntoIterator<Item = Option<(u64, u64)>>,
    ) {
        self.keys.append_value(key);
        self.objects.append_value(object);
        for ((_, offsets, sizes), place) in self.places.iter_mut().zip(places) {
            offsets.append_option(place.map(|it| it.0));
            // Whatever overflows is beyond the limit for a sample anyway.
            sizes.append_option(place.map(|it| u32::try_from(it.1).unwrap_or(u32::MAX)));
        }
    }

    /// Takes out the rows so far, with these further columns.
    pub fn finish(&mut self, columns: impl IntoIterator<Item = (String, ArrayRef)>) -> RecordBatch {
        let mut all: Vec<(String, ArrayRef)> = vec![("key".into(), Arc::new(self.keys.finish()))];
        all.extend(columns);
        all.push((OBJECT.into(), Arc::new(self.objects.finish())));
        for (field, offsets, sizes) in &mut self.places {
            all.push((offset_column(field), Arc::new(offsets.finish())));
            all.push((size_column(field), Arc::new(sizes.finish())));
        }
        batch_of(all)
    }
}

#[derive(Default)]
struct ObjectColumns {
    names: LargeBinaryBuilder,
    sizes: UInt64Builder,
    modified: Int64Builder,
    tags: LargeStringBuilder,
    parts: Int32Builder,
}

pub(crate) struct IndexWriter<'a> {
    /// Until the first rows tell the schema.
    unstarted: Option<BlobWriter<'a>>,
    rows: Option<(BatchCoalescer, StreamWriter<BlobWriter<'a>>)>,
    objects: ObjectColumns,
    fingerprint: Fingerprint,
}

impl<'a> IndexWriter<'a> {
    pub fn new(blob: BlobWriter<'a>) -> Self {
        Self {
            unstarted: Some(blob),
            rows: None,
            objects: ObjectColumns::default(),
            fingerprint: Fingerprint::default(),
        }
    }

    /// Returns its number.
    pub fn add_object(&mut self, name: &OsStr, size: u64, version: &Version, part: i32) -> u32 {
        let objects = &mut self.objects;
        objects.names.append_value(name.as_encoded_bytes());
        objects.sizes.append_value(size);
        objects.modified.append_value(version.modified);
        objects.tags.append_value(&version.tag);
        objects.parts.append_value(part);
        objects.sizes.len() as u32 - 1
    }

    pub fn add_rows(&mut self, batch: RecordBatch) -> Outcome<()> {
        if let Some(blob) = self.unstarted.take_if(|_| batch.num_rows() > 0) {
            let stream = StreamWriter::try_new(blob, batch.schema_ref())?;
            self.rows = Some((BatchCoalescer::new(batch.schema(), CHUNK_ROWS), stream));
        }
        let Some((chunks, stream)) = self.rows.as_mut().filter(|_| batch.num_rows() > 0) else {
            return Ok(());
        };
        if batch.schema() != chunks.schema() {
            let [ours, theirs] = [&chunks.schema(), batch.schema_ref()].map(|schema| {
                let own = schema
                    .fields()
                    .iter()
                    .filter(|it| it.name() != "key" && !super::is_hidden(it.name()));
                own.map(|it| format!("{} ({})", it.name(), it.data_type()))
                    .collect::<Vec<_>>()
                    .join(", ")
            });
            refuse!("its files differ in their columns: one has {ours}, and another {theirs}");
        }
        let sizes = batch
            .schema_ref()
            .fields()
            .iter()
            .position(|it| it.name().starts_with(&size_column("")));
        let sizes = sizes.and_then(|it| batch.column(it).as_primitive_opt::<UInt32Type>());
        let keys = batch.column_by_name("key").and_then(|it| it.as_string_opt::<i32>());
        let Some((keys, sizes)) = keys.zip(sizes) else {
            refuse!("its index lacks the keys or the sizes")
        };
        keys.iter()
            .zip(sizes)
            .for_each(|(key, size)| self.fingerprint.add(key.unwrap_or_default(), size));
        chunks.push_batch(batch)?;
        while let Some(chunk) = chunks.next_completed_batch() {
            stream.write(&chunk)?;
        }
        Ok(())
    }

    pub fn finish(self, meta: &Meta) -> Outcome<Blob> {
        let Some((mut chunks, mut stream)) = self.rows else { refuse!("it holds no samples") };
        chunks.finish_buffered_batch()?;
        if let Some(chunk) = chunks.next_completed_batch() {
            stream.write(&chunk)?;
        }
        let blob = stream.into_inner()?;
        let rows_end = blob.position();

        let ObjectColumns { mut names, mut sizes, mut modified, mut tags, mut parts } =
            self.objects;
        let objects = RecordBatch::try_from_iter([
            ("name", Arc::new(names.finish()) as ArrayRef),
            ("size", Arc::new(sizes.finish())),
            ("modified", Arc::new(modified.finish())),
            ("tag", Arc::new(tags.finish())),
            ("part", Arc::new(parts.finish())),
        ])?;
        let mut stream = StreamWriter::try_new(blob, objects.schema_ref())?;
        stream.write(&objects)?;
        let mut blob = stream.into_inner()?;
        let objects_end = blob.position();

        serde_json::to_writer(&mut blob, meta)?;
        blob.write_all(
            [rows_end as u64, objects_end as u64, self.fingerprint.finish()]
                .map(u64::to_le_bytes)
                .as_flattened(),
        )?;
        Ok(blob.finish()?)
    }
}
