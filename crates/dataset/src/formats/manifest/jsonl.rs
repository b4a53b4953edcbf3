//! One JSON object on each line.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_json::reader::{ReaderBuilder, infer_json_schema_from_iterator};
use arrow_schema::ArrowError;
use serde_json::Value;

use super::{MOST_COLUMNS, check_table_size};
use crate::error::Outcome;
use crate::index::BATCH_ROWS;

pub(crate) fn read(text: &str) -> Outcome<Vec<RecordBatch>> {
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let objects = lines.map(|(number, line)| match serde_json::from_str(line) {
        Ok(object) => Ok(Value::Object(object)),
        Err(error) => {
            let column = error.column();
            let rest = &line[line.floor_char_boundary(column.saturating_sub(1))..];
            Err(ArrowError::JsonError(format!(
                "line {number} is not one JSON object, at column {column}: {rest:.30}"
            )))
        }
    });
    let (mut outline, mut columns, mut rows) = (Outline::default(), 0, 0);
    let objects = objects.take_while(|object| {
        object.iter().for_each(|it| outline.add(it, &mut columns));
        rows += 1;
        columns <= MOST_COLUMNS
    });
    let schema = Arc::new(infer_json_schema_from_iterator(objects)?);
    check_table_size(columns, outline.cells(rows), text)?;
    // The reader reserves room for a whole batch of every column.
    let reader = ReaderBuilder::new(schema).with_batch_size(rows.clamp(1, BATCH_ROWS));
    Ok(reader.with_coerce_primitive(true).build(text.as_bytes())?.collect::<Result<_, _>>()?)
}

/// A column, and those that are nested in it.
#[derive(Default)]
struct Outline {
    fields: HashMap<String, Outline>,
    /// For lists: how many items they have together, and what those are.
    items: Option<(usize, Box<Outline>)>,
}

impl Outline {
    fn add(&mut self, value: &Value, columns: &mut usize) {
        match value {
            Value::Object(object) => {
                for (name, value) in object {
                    if let Some(field) = self.fields.get_mut(name) {
                        field.add(value, columns);
                    } else {
                        *columns += 1;
                        self.fields.entry(name.clone()).or_default().add(value, columns);
                    }
                }
            }
            Value::Array(values) => {
                let (count, item) = self.items.get_or_insert_default();
                *count += values.len();
                values.iter().for_each(|value| item.add(value, columns));
            }
            _ => {}
        }
    }

    fn cells(&self, rows: usize) -> usize {
        let in_lists = self.items.iter().map(|(count, item)| item.cells(rows.max(*count)));
        rows + self.fields.values().map(|it| it.cells(rows)).chain(in_lists).sum::<usize>()
    }
}
