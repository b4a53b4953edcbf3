//! Tables that name one image file in each row.

pub(super) mod delimited;
pub(super) mod jsonl;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;

use super::columns::{Columns, find_column};
use super::named::{Named, clean_path};
use super::parquet_file::ParquetFile;
use super::{Build, read_text};
use crate::discover::{IMAGES, has_extension};
use crate::error::{Outcome, refuse};
use crate::index::Rows;
use crate::{Format, Meta};

/// As in a spreadsheet.
const MOST_COLUMNS: usize = 1 << 14;
/// A cell takes memory even if the file leaves it out, so their number must follow its size.
const FREE_CELLS: usize = 1 << 24;
const MOST_CELLS_PER_BYTE: usize = 4;

/// What people call the column of paths, the plainest first.
pub(super) const PATH_COLUMNS: &[&str] = &[
    "path",
    "file_path",
    "filepath",
    "image_path",
    "img_path",
    "file_name",
    "filename",
    "file",
    "image",
    "img",
    "image_name",
    "image_url",
    "url",
];

pub(super) fn build(build: &mut Build) -> Outcome<Meta> {
    let (format, stop) = (build.found.format, build.stop);
    let tables = build.about_each(&build.found.files, |file| {
        let batches = match format {
            Format::Csv => read_text(file, stop, delimited::read)?,
            Format::Jsonl => read_text(file, stop, jsonl::read)?,
            _ => ParquetFile::open(file, stop)?.all_rows(stop)?,
        };
        split_off_paths(batches)
    })?;

    let all: Vec<_> = tables.iter().flat_map(|table| &table.1).collect();
    let first = (format == Format::Parquet).then(|| ParquetFile::open(&build.found.files[0], stop));
    let declared = first.transpose()?.as_ref().and_then(super::embedded::class_label);
    let mut columns = Columns::new(&all, declared, build.classes)?;
    let (mut rows, mut warnings) = (Rows::new(&["image"]), std::mem::take(&mut columns.warnings));
    for (file, (paths, batches)) in build.found.files.iter().zip(&tables) {
        let stem = file.location.path().file_stem().unwrap_or_default().to_string_lossy();
        let nearby = ["images".into(), stem.to_string(), format!("{stem}_images"), "..".into()];
        let named = Named::find(build, &file.location, paths, &nearby)?;
        let mut numbers = 0..;
        for batch in batches {
            for number in numbers.by_ref().take(batch.num_rows()) {
                named.push(number, &paths[number], &mut rows);
            }
            build.writer.add_rows(rows.finish(columns.next(batch)?))?;
        }
        warnings.extend(named.warning);
    }
    let mut meta = Meta { warnings, names_files: true, ..Meta::images(format, None) };
    columns.describe(&mut meta);
    Ok(meta)
}

fn check_table_size(columns: usize, cells: usize, text: &str) -> Outcome<()> {
    let most_cells = FREE_CELLS + MOST_CELLS_PER_BYTE * text.len();
    if columns > MOST_COLUMNS {
        refuse!("it has more than {MOST_COLUMNS} columns");
    } else if cells > most_cells {
        refuse!("its {columns} columns are mostly empty, and would have over {most_cells} cells");
    }
    Ok(())
}

pub(super) fn split_off_paths(
    batches: Vec<RecordBatch>,
) -> Outcome<(Vec<String>, Vec<RecordBatch>)> {
    let (mut paths, mut rest) = (Vec::new(), Vec::new());
    let Some(first) = batches.first() else { return Ok((paths, rest)) };
    let column = path_column(first)?;
    for mut batch in batches {
        take_paths(&mut batch, column, &mut paths)?;
        rest.push(batch);
    }
    Ok((paths, rest))
}

/// A column of text, or the paths in one of Hugging Face's images.
fn text(batch: &RecordBatch, column: usize) -> Option<arrow_array::LargeStringArray> {
    let column = batch.column(column);
    let column = column.as_struct_opt().map_or(Some(column), |it| it.column_by_name("path"))?;
    let is_text =
        column.data_type().is_string() || matches!(column.data_type(), DataType::Dictionary(..));
    Some(
        arrow_cast::cast(column, &DataType::LargeUtf8)
            .ok()
            .filter(|_| is_text)?
            .as_string()
            .clone(),
    )
}

fn path_column(batch: &RecordBatch) -> Outcome<usize> {
    let names_images = |&column: &usize| {
        text(batch, column).is_some_and(|it| {
            it.iter().flatten().take(20).any(|it| has_extension(it.trim(), IMAGES))
        })
    };
    let schema = batch.schema_ref();
    let by_name = PATH_COLUMNS.iter().filter_map(|name| find_column(schema, &[name]));
    let by_name: Vec<_> = by_name.filter(|&column| text(batch, column).is_some()).collect();
    let by_content: Vec<_> = (0..batch.num_columns()).filter(names_images).collect();
    let names = |columns: &[usize]| {
        columns.iter().map(|&it| &**schema.field(it).name()).collect::<Vec<_>>().join(", ")
    };
    match (by_name.iter().find(|it| by_content.contains(it)), &by_content[..], by_name.first()) {
        (Some(&column), ..) | (_, &[column], _) | (_, [], Some(&column)) => Ok(column),
        (_, [], _) => {
            let all = Vec::from_iter(0..batch.num_columns());
            refuse!(
                "none of its columns ({}) names image files; call that one \"path\"",
                names(&all)
            )
        }
        (_, several, _) => refuse!(
            "several columns name image files ({}); call the right one \"path\"",
            names(several)
        ),
    }
}

fn take_paths(batch: &mut RecordBatch, column: usize, paths: &mut Vec<String>) -> Outcome<()> {
    for path in &text(batch, column).expect("the first batch has shown it") {
        match path.map(clean_path) {
            Some(path) if !path.is_empty() => paths.push(path),
            _ => refuse!(
                "sample {} has no {}",
                paths.len() + 1,
                batch.schema_ref().field(column).name()
            ),
        }
    }
    batch.remove_column(column);
    Ok(())
}
