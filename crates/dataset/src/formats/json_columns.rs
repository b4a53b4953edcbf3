//! Columns from the JSON members of tar shards, so that samples can be filtered by them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, LargeStringArray, new_null_array,
};
use arrow_schema::DataType;
use serde_json::{Map, Value};

use super::columns::plain_name;
use crate::error::Outcome;

const MOST_COLUMNS: usize = 256;
/// An object's name is repeated in those of all its values.
const LONGEST_NAME: usize = 1024;
/// Text that is longer than this on average, such as EXIF data, would be most of the index.
const LONGEST_MEAN_TEXT: usize = 300;

/// The values of one shard by their names. `a_b` stands for `b` in the object `a`.
#[derive(Default)]
pub(super) struct Values(BTreeMap<String, Vec<Value>>);

/// None for a column that is left out.
pub(super) type Columns = BTreeMap<String, Option<ArrayRef>>;

impl Values {
    /// False if it is no JSON. Samples come in order.
    pub fn add(&mut self, sample: usize, json: &[u8]) -> bool {
        let parsed = serde_json::from_slice(json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json));
        let is_json = parsed.is_ok();
        if let Ok(Value::Object(object)) = parsed {
            self.add_object(sample, "", object);
        }
        is_json
    }

    fn add_object(&mut self, sample: usize, prefix: &str, object: Map<String, Value>) {
        for (name, value) in object {
            let name = format!("{prefix}{}", plain_name(&name));
            match value {
                _ if name.len() > LONGEST_NAME => {}
                Value::Object(inner) => self.add_object(sample, &format!("{name}_"), inner),
                Value::Array(_) | Value::Null => {}
                _ if self.0.len() > MOST_COLUMNS && !self.0.contains_key(&name) => {}
                value => {
                    let column = self.0.entry(name).or_default();
                    column.resize(sample, Value::Null);
                    column.push(value);
                }
            }
        }
    }

    pub fn finish(self, samples: usize) -> Columns {
        let finish = |(name, mut values): (String, Vec<Value>)| {
            values.resize(samples, Value::Null);
            (name, column(&values))
        };
        self.0.into_iter().map(finish).collect()
    }
}

fn column(values: &[Value]) -> Option<ArrayRef> {
    let are_all = |test: fn(&Value) -> bool| values.iter().all(|it| it.is_null() || test(it));
    Some(if are_all(Value::is_boolean) {
        Arc::new(BooleanArray::from_iter(values.iter().map(Value::as_bool)))
    } else if are_all(Value::is_i64) {
        Arc::new(Int64Array::from_iter(values.iter().map(Value::as_i64)))
    } else if are_all(Value::is_number) {
        Arc::new(Float64Array::from_iter(values.iter().map(Value::as_f64)))
    } else {
        let text = |it: &Value| {
            (!it.is_null()).then(|| it.as_str().map_or_else(|| it.to_string(), String::from))
        };
        let texts = LargeStringArray::from_iter(values.iter().map(text));
        Arc::new(
            Some(texts)
                .filter(|it| it.value_data().len() <= LONGEST_MEAN_TEXT * values.len().max(1000))?,
        )
    })
}

/// The one type of each column that all shards can give. With too many names, they are no columns.
pub(super) fn common_types<'a>(
    shards: impl Iterator<Item = &'a Columns>,
) -> Vec<(&'a str, DataType)> {
    let mut types = BTreeMap::new();
    for (name, column) in shards.flatten() {
        let own = column.as_ref().map(|it| it.data_type().clone());
        let known = types.entry(name.as_str()).or_insert_with(|| own.clone());
        *known = known.take().zip(own).map(|both| match both {
            (known, own) if known == own => own,
            (known, own) if known.is_numeric() && own.is_numeric() => DataType::Float64,
            _ => DataType::LargeUtf8,
        });
    }
    let is_table = types.len() <= MOST_COLUMNS;
    types.into_iter().filter_map(|(name, it)| Some((name, it.filter(|_| is_table)?))).collect()
}

pub(super) fn of_type(
    columns: &Columns,
    name: &str,
    kind: &DataType,
    samples: usize,
) -> Outcome<ArrayRef> {
    Ok(match columns.get(name).and_then(Option::as_ref) {
        Some(column) => arrow_cast::cast(column, kind)?,
        None => new_null_array(kind, samples),
    })
}
