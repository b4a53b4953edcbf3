//! One JSON object on each line.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_json::reader::{ReaderBuilder, infer_json_schema_from_iterator};
use arrow_schema::ArrowError;
use serde_json::Value;

use crate::error::Outcome;
use crate::index::BATCH_ROWS;

pub(super) fn read(text: &str) -> Outcome<Vec<RecordBatch>> {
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
    let schema = Arc::new(infer_json_schema_from_iterator(objects)?);
    let reader = ReaderBuilder::new(schema).with_batch_size(BATCH_ROWS).with_coerce_primitive(true);
    Ok(reader.build(text.as_bytes())?.collect::<Result<_, _>>()?)
}
