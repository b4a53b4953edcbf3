//! CSV and TSV, as programs, spreadsheets and people write them.

use std::sync::Arc;

use arrow_array::builder::LargeStringBuilder;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, LargeStringArray, RecordBatch,
};
use csv::{ReaderBuilder, StringRecord};

use super::{PATH_COLUMNS, check_table_size};
use crate::discover::{IMAGES, has_extension};
use crate::error::{Outcome, refuse};
use crate::formats::columns::plain_name;
use crate::index::BATCH_ROWS;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// A title and some notes may stand above the header.
const HEADER_WITHIN: usize = 30;
/// What programs write for a missing number.
const NO_NUMBER: &[&str] = &["na", "n/a", "#n/a", "nan", "null", "none"];

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    let is_blank = |record: &StringRecord| record.iter().all(str::is_empty);
    builder
        .from_reader(text.as_bytes())
        .into_records()
        .map(|it| it.map(trimmed))
        .filter(move |it| !it.as_ref().is_ok_and(is_blank))
}

/// After a space, the reader takes quotes for a part of the cell.
fn trimmed(record: StringRecord) -> StringRecord {
    if record.iter().all(|cell| cell.trim() == cell) {
        return record;
    }
    let cells = record.iter().map(|cell| {
        let unquoted = cell.trim().strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        unquoted.filter(|_| cell.starts_with(' ')).unwrap_or(cell).trim()
    });
    let mut trimmed: StringRecord = cells.collect();
    trimmed.set_position(record.position().cloned());
    trimmed
}

fn names_image(cell: &str) -> bool {
    has_extension(cell, IMAGES)
}

/// The delimiter, and which record is the header: one that has a usual name for the paths, or
/// stands right above the first image. The reading with the most columns wins.
fn find_header(text: &str) -> Option<(u8, usize)> {
    let reading = |delimiter| {
        let top: Vec<_> =
            records(text, delimiter).take(HEADER_WITHIN).collect::<Result<_, _>>().ok()?;
        let above_images =
            top.iter().position(|it| it.iter().any(names_image)).map(|first| first.checked_sub(1));
        let is_usual = |record: &StringRecord| {
            record.iter().any(|it| PATH_COLUMNS.contains(&&*plain_name(it)))
        };
        let usual = top[..above_images.map_or(top.len(), |it| it.map_or(0, |it| it + 1))]
            .iter()
            .position(is_usual);
        let header = usual.or(above_images.flatten())?;
        Some((
            (top[header].iter().filter(|it| !it.is_empty()).count(), usual.is_some()),
            delimiter,
            header,
        ))
    };
    DELIMITERS.into_iter().rev().filter_map(reading).max_by_key(|it| it.0).map(|it| (it.1, it.2))
}

pub(crate) fn read(text: &str) -> Outcome<Vec<RecordBatch>> {
    let Some((delimiter, skipped)) = find_header(text) else {
        let first = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
        refuse!(
            "it needs a header row with a column of image paths, such as \"path,label\"; it starts with \"{first:.80}\""
        );
    };
    let mut records = records(text, delimiter).skip(skipped);
    let header = records.next().expect("it has been found")?;
    check_table_size(header.len(), 0, text)?;
    let mut cells: Vec<_> = header.iter().map(|_| LargeStringBuilder::new()).collect();
    for (rows, record) in (1..).zip(records) {
        check_table_size(header.len(), rows * header.len(), text)?;
        let record = record?;
        let line = record.position().map_or(0, csv::Position::line);
        let swallows_rows = |cell: &str| {
            cell.lines().skip(1).any(|it| it.split(delimiter as char).any(names_image))
        };
        if record.iter().any(swallows_rows) {
            refuse!("a quote in line {line} is not closed");
        }
        if record.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            refuse!(
                "line {line} has {} cells, but the header has {}; is a quote missing?",
                record.len(),
                header.len()
            );
        }
        // Files that were joined end to end repeat the header.
        if record != header {
            for (number, column) in cells.iter_mut().enumerate() {
                column.append_option(record.get(number).filter(|cell| !cell.is_empty()));
            }
        }
    }

    let mut columns: Vec<(String, ArrayRef, bool)> = Vec::new();
    let cells: Vec<_> = cells.iter_mut().map(LargeStringBuilder::finish).collect();
    // Spreadsheets separate by semicolons where the comma is the decimal mark.
    let is_decimal =
        |cell: &str| cell.contains(',') && with_decimal_point(cell).parse::<f64>().is_ok();
    let is_decimal_point = |cell: &str| {
        cell.parse::<f64>().is_ok() && cell.contains('.') && with_decimal_point(cell) == cell
    };
    let any = |is: &dyn Fn(&str) -> bool| cells.iter().flatten().flatten().any(is);
    let has_decimal_comma = delimiter == b';' && any(&is_decimal) && !any(&is_decimal_point);
    for (number, (title, cells)) in (1..).zip(header.iter().zip(cells)) {
        let name = plain_name(title);
        if !name.is_empty() && columns.iter().any(|it| it.0 == name) {
            refuse!("its header has two columns called {title:?}");
        } else if !name.is_empty() || cells.null_count() < cells.len() {
            let name = if name.is_empty() { format!("column_{number}") } else { name };
            columns.push((name, typed(cells, has_decimal_comma), true));
        }
    }
    let table = RecordBatch::try_from_iter_with_nullable(columns)?;
    let starts = (0..table.num_rows()).step_by(BATCH_ROWS);
    Ok(starts.map(|start| table.slice(start, BATCH_ROWS.min(table.num_rows() - start))).collect())
}

/// Where the comma is the decimal mark, points and spaces set off thousands.
fn with_decimal_point(cell: &str) -> String {
    let (whole, fraction) = cell.split_once(',').unwrap_or((cell, "0"));
    let groups = whole.split(|it: char| it == '.' || it.is_whitespace());
    let is_grouped = !whole.trim_start_matches('-').starts_with('0')
        && groups.clone().skip(1).all(|it| it.len() == 3);
    if is_grouped {
        format!("{}.{fraction}", groups.collect::<String>())
    } else {
        cell.replace(',', ".")
    }
}

fn typed(cells: LargeStringArray, has_decimal_comma: bool) -> ArrayRef {
    fn parse<T, A: FromIterator<Option<T>> + Array + 'static>(
        cells: &LargeStringArray,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<ArrayRef> {
        let is_given = |cell: &&str| !NO_NUMBER.iter().any(|it| it.eq_ignore_ascii_case(cell));
        let values = cells
            .iter()
            .map(|cell| cell.filter(is_given).map_or(Some(None), |it| parse(it).map(Some)));
        let values: A = values.collect::<Option<_>>()?;
        (values.null_count() < values.len()).then(|| Arc::new(values) as ArrayRef)
    }
    // Leading zeros and twenty digits mark an identifier, which a number would alter.
    let is_number = |cell: &&str| {
        let digits = cell.bytes().take_while(u8::is_ascii_digit).count();
        digits < 20 && !(digits > 1 && cell.starts_with('0'))
    };
    let real = |cell: &str| match has_decimal_comma {
        true => with_decimal_point(cell).parse().ok(),
        false => cell.parse::<f64>().ok(),
    };
    parse::<_, Int64Array>(&cells, |cell| Some(cell).filter(is_number)?.parse::<i64>().ok())
        .or_else(|| parse::<_, Float64Array>(&cells, |cell| real(Some(cell).filter(is_number)?)))
        .or_else(|| {
            parse::<_, BooleanArray>(&cells, |cell| cell.to_ascii_lowercase().parse::<bool>().ok())
        })
        .unwrap_or_else(|| Arc::new(cells))
}
