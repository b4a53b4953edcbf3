//! Parquet files that hold the images themselves, as Hugging Face writes them.
//!
//! A row cannot be read without its whole row group, so each group is unpacked into the node cache,
//! as an object of its own in which every value has a fixed place.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_cast::cast;
use arrow_schema::{DataType, Field};
use forebay_store::{Bytes, CELL, Cache, Object, PerProcess, Piece, Stop, thread_pool};
use rayon::prelude::*;
use serde_json::Value;

use super::columns::Columns;
use super::parquet_file::ParquetFile;
use super::{Build, THREADS, image_doubt, image_rank};
use crate::discover::IMAGES;
use crate::error::{Fault, Outcome, refuse};
use crate::index::{Index, Rows, free_name};
use crate::{Format, Meta};

/// Row groups that are unpacked at once take about twice this much memory.
const PARALLEL_BYTES: u64 = 512 << 20;
/// Readers that go in order are spread over a few groups.
const RECENT_BYTES: usize = 256 << 20;

/// What the cache calls a row group once it is unpacked.
pub(crate) fn unpacked(file: &Object, group: i32) -> Object {
    let mut object = file.clone();
    object.version.tag += &format!(" row group {group}");
    object
}

fn does_not_fit(detail: String) -> Fault {
    Fault::Bad(format!(
        "its embedded files must be unpacked into the node cache, {detail}; \
         convert it once with `forebay pack`, or raise the cache's limit"
    ))
}

pub(crate) fn check_fit(bytes: u64, cache: Option<&Cache>) -> Outcome<()> {
    match cache.map_or(0, Cache::limit) {
        limit if bytes > limit => {
            Err(does_not_fit(format!("but they take {bytes} bytes and it holds {limit}")))
        }
        _ => Ok(()),
    }
}

fn holds_files(field: &Field) -> bool {
    match field.data_type() {
        DataType::Struct(parts) => {
            parts.iter().any(|part| part.name() == "bytes" && holds_files(part))
        }
        other => other.is_binary() && !matches!(other, DataType::FixedSizeBinary(_)),
    }
}

/// Hugging Face's description of the columns.
fn features(file: &ParquetFile) -> Value {
    let mut note = file.note("huggingface").and_then(|it| serde_json::from_str::<Value>(it).ok());
    note.as_mut()
        .and_then(|it| it.pointer_mut("/info/features"))
        .map(Value::take)
        .unwrap_or_default()
}

/// The columns that hold files, and whether the first is the image.
fn file_columns(file: &ParquetFile) -> (Vec<String>, bool) {
    let fields = file.metadata.schema().fields().iter().filter(|field| holds_files(field));
    let (mut names, features): (Vec<String>, _) =
        (fields.map(|it| it.name().clone()).collect(), features(file));
    let is_image = |name: &String| match features[name]["_type"].as_str() {
        Some(kind) if kind != "Value" => kind == "Image",
        _ => ["image", "img", "photo"]
            .iter()
            .chain(IMAGES)
            .any(|it| name.to_lowercase().contains(it)),
    };
    let image = (0..names.len())
        .filter(|&at| is_image(&names[at]))
        .min_by_key(|&at| image_rank(&names[at]));
    image.inspect(|&at| names[..=at].rotate_right(1));
    (names, image.is_some())
}

/// False for a manifest, even one that has a column of hashes or of images that are only named.
pub(super) fn is_embedded(file: &ParquetFile) -> bool {
    let (names, has_image) = file_columns(file);
    let Some(group) = file.metadata.metadata().row_groups().first().filter(|_| !names.is_empty())
    else {
        return false;
    };
    let mut leaves =
        group.columns().iter().filter(|it| it.column_path().parts() == [&names[0], "bytes"]);
    let is_empty = leaves.any(|it| {
        it.statistics().and_then(|it| it.null_count_opt()) == Some(group.num_rows() as u64)
    });
    let has_paths =
        super::columns::find_column(file.metadata.schema(), super::manifest::PATH_COLUMNS)
            .is_some();
    !is_empty && (has_image || !has_paths)
}

struct Group {
    /// Sorted by offset.
    pieces: Vec<(u64, Bytes)>,
    batches: Vec<Part>,
}

struct Part {
    /// For each row, the offset and size of each file.
    places: Vec<Vec<Option<(u64, u64)>>>,
    paths: Option<ArrayRef>,
    rest: RecordBatch,
}

impl Group {
    fn read(file: &ParquetFile, number: usize, stop: &Stop) -> Outcome<Self> {
        let (names, mut end) = (file_columns(file).0, 0);
        let mut group = Self { pieces: Vec::new(), batches: Vec::new() };
        for batch in file.rows(number, stop)? {
            let (mut rest, mut columns, mut paths) = (batch?, Vec::new(), None);
            for name in &names {
                let mut column = rest.remove_column(rest.schema_ref().index_of(name)?);
                if let Some(parts) = column.as_struct_opt() {
                    let own_paths = parts.column_by_name("path").filter(|_| columns.is_empty());
                    paths = paths.or(own_paths.and_then(|it| cast(it, &DataType::Utf8).ok()));
                    column = parts["bytes"].clone();
                }
                columns.push(cast(&column, &DataType::LargeBinary)?.as_binary::<i64>().clone());
            }
            let mut places = vec![Vec::new(); rest.num_rows()];
            for (row, places) in places.iter_mut().enumerate() {
                for column in &columns {
                    let (start, len) =
                        (column.value_offsets()[row] as usize, column.value_length(row) as usize);
                    places.push(column.is_valid(row).then_some((end, len as u64)));
                    group.pieces.push((end, column.values().slice_with_length(start, len).into()));
                    end = (end + len as u64 + 1).next_multiple_of(CELL);
                }
            }
            group.batches.push(Part { places, paths, rest });
        }
        Ok(group)
    }

    fn keep(&self, object: &Object, cache: Option<&Cache>, may_fail: bool) -> Outcome<()> {
        let pieces: Vec<_> =
            self.pieces.iter().map(|(offset, bytes)| (*offset, &bytes[..])).collect();
        match cache.is_some_and(|cache| cache.insert(object.key(), CELL, &pieces)) || may_fail {
            true => Ok(()),
            false => Err(does_not_fit("which has no room for them".into())),
        }
    }
}

pub(super) fn build(build: &mut Build) -> Outcome<Meta> {
    let (stop, cache, in_order, found) = (build.stop, build.cache, build.in_order, build.found);
    let files = build.about_each(&found.files, |file| ParquetFile::open(file, stop))?;
    let (names, has_image) = file_columns(&files[0]);
    if let Some(odd) = files.iter().find(|file| file_columns(file).0 != names) {
        refuse!(
            "{} does not have the columns {}, as the first file does",
            odd.object.location,
            names.join(", ")
        );
    }
    let groups: Vec<_> =
        files.iter().flat_map(|file| (0..file.groups()).map(move |it| (file, it))).collect();
    let sizes = groups.iter().map(|&(file, number)| file.group_bytes(number));
    if !in_order {
        check_fit(sizes.clone().sum(), cache)?;
    }
    let object = |&(file, number): &(&ParquetFile, usize)| unpacked(&file.object, number as i32);
    let _hold = cache.and_then(|cache| cache.hold(groups.iter().map(|group| object(group).key())));
    let unpack = |named: &(&ParquetFile, usize)| {
        let group = Group::read(named.0, named.1, stop);
        let group =
            group.map_err(|fault| fault.within(found.name_of(&named.0.object).display()))?;
        group.keep(&object(named), cache, in_order).map(|()| group.batches)
    };
    let threads = (PARALLEL_BYTES / sizes.max().unwrap_or(0).max(1)).clamp(1, THREADS as u64);
    let parts: Vec<_> = thread_pool(threads as usize)?
        .install(|| groups.par_iter().map(unpack).collect::<Outcome<_>>())?;

    let all: Vec<_> = parts.iter().flatten().map(|part| &part.rest).collect();
    let mut columns = Columns::new(&all, class_label(&files[0]), build.classes)?;
    let mut stored: Vec<_> = names.iter().map(|name| free_name(name)).collect();
    if has_image {
        stored[0] = "image".into();
    }
    let (mut rows, mut row_in_file) = (Rows::new(&stored), 0);
    for (&(file, number), parts) in groups.iter().zip(&parts) {
        let (object, name) =
            (build.add_file(&file.object, number as i32), found.name_of(&file.object));
        row_in_file *= usize::from(number > 0);
        for part in parts {
            for (row, places) in part.places.iter().enumerate() {
                let path = part
                    .paths
                    .as_ref()
                    .filter(|it| it.is_valid(row))
                    .map(|it| it.as_string::<i32>().value(row));
                let key =
                    path.map_or_else(|| format!("{}#{row_in_file}", name.display()), String::from);
                rows.push(&key, object, places.iter().copied());
                row_in_file += 1;
            }
            build.writer.add_rows(rows.finish(columns.next(&part.rest)?))?;
        }
    }
    let (natural, mut warnings) = (stored[..1].into(), std::mem::take(&mut columns.warnings));
    warnings.extend(image_doubt(&names).filter(|_| has_image));
    let mut meta = Meta {
        format: Format::Parquet,
        is_embedded: true,
        natural,
        stored,
        warnings,
        ..Meta::default()
    };
    columns.describe(&mut meta);
    Ok(meta)
}

/// The column that is declared to hold classes, and their names.
pub(super) fn class_label(file: &ParquetFile) -> Option<(String, Vec<String>)> {
    let (features, schema) = (features(file), file.metadata.schema());
    let mut declared = schema
        .fields()
        .iter()
        .map(|it| it.name())
        .filter(|it| features[it]["_type"] == "ClassLabel");
    let column = declared.clone().find(|name| *name == "label").or_else(|| declared.next())?;
    Some((column.clone(), serde_json::from_value(features[column]["names"].clone()).ok()?))
}

/// Unpacks a row group again when the cache has lost it.
pub(crate) struct Unpacker {
    in_order: bool,
    recent: PerProcess<Mutex<Recent>>,
}

#[derive(Default)]
struct Recent {
    file: Option<Arc<ParquetFile>>,
    groups: VecDeque<(u32, Vec<(u64, Bytes)>)>,
}

impl Unpacker {
    pub fn new(in_order: bool) -> Self {
        Self { in_order, recent: PerProcess::new() }
    }

    pub fn read(
        &self,
        index: &Index,
        cache: Option<&Cache>,
        piece: Piece,
        stop: &Stop,
    ) -> Outcome<Bytes> {
        let mut recent = self.recent.lock();
        if recent.groups.iter().all(|group| group.0 != piece.object) {
            let (object, number) =
                (index.file(piece.object)?, index.objects.parts.value(piece.object as usize));
            let file = match recent.file.take().filter(|file| file.object.key() == object.key()) {
                Some(file) => file,
                None => Arc::new(ParquetFile::open(&object, stop)?),
            };
            let group = Group::read(recent.file.insert(file), number as usize, stop)?;
            group.keep(&unpacked(&object, number), cache, self.in_order)?;
            let bytes = |recent: &Recent| {
                recent.groups.iter().flat_map(|it| &it.1).map(|it| it.1.len()).sum::<usize>()
            };
            while recent.groups.len() > 1 && (!self.in_order || bytes(&recent) > RECENT_BYTES) {
                recent.groups.pop_front();
            }
            recent.groups.push_back((piece.object, group.pieces));
        }
        let pieces = &recent
            .groups
            .iter()
            .find(|group| group.0 == piece.object)
            .expect("it has been read")
            .1;
        match pieces.binary_search_by_key(&piece.offset, |it| it.0) {
            Ok(at) => Ok(pieces[at].1.clone()),
            Err(_) => refuse!("its index does not match its file"),
        }
    }
}
