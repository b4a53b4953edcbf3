//! Reads a saved index, or that of a pack.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type, UInt32Type, UInt64Type};
use arrow_array::{RecordBatch, UInt32Array};
use forebay_store::{Location, Object, Stop, Version};

use super::{FILE, FILE_MODIFIED, FILE_PART, FILE_SIZE, FILE_TAG, Header, with_files};
use crate::error::{Outcome, refuse};
use crate::formats::Build;
use crate::formats::labels::labels;
use crate::formats::parquet_file::ParquetFile;
use crate::index::{OBJECT, offset_column, size_column};
use crate::{Error, Format, Meta};

/// The rows of a file that a [`crate::SavedIndex`] wrote.
pub fn read_saved_rows(file: &Object, stop: &Stop) -> Result<Vec<RecordBatch>, Error> {
    ParquetFile::open(file, stop)
        .and_then(|it| it.all_rows(stop))
        .map_err(|fault| fault.of(&file.location))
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
