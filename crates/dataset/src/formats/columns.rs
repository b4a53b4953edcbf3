//! Carries a table's own columns into the index, and finds the labels among them.

use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_cast::cast;
use arrow_schema::{DataType, Schema};

use super::labels::{MOST_CLASSES, doubts, labels};
use crate::Meta;
use crate::error::{Outcome, refuse};
use crate::index::free_name;

const LABEL_COLUMNS: &[&str] =
    &["label", "labels", "class", "class_id", "class_name", "category", "target", "cls"];
const CAPTION_COLUMNS: &[&str] = &["caption", "text"];

/// A header as a filter would spell it.
pub(super) fn plain_name(title: &str) -> String {
    title.trim().to_lowercase().replace([' ', '-'], "_")
}

/// The first of `names` that the table has.
pub(super) fn find_column(schema: &Schema, names: &[&str]) -> Option<usize> {
    names
        .iter()
        .find_map(|name| schema.fields().iter().position(|it| plain_name(it.name()) == *name))
}

pub(super) struct Columns {
    /// For all batches together.
    labels: Option<ArrayRef>,
    classes: Vec<String>,
    /// Those that the labels and classes stand for.
    replaced: Vec<String>,
    caption: Option<String>,
    done: usize,
    pub warnings: Vec<String>,
}

impl Columns {
    /// `declared` is a column of labels and their names, if the source states them.
    pub fn new(
        batches: &[&RecordBatch],
        declared: Option<(String, Vec<String>)>,
        given: Option<&[String]>,
    ) -> Outcome<Self> {
        let Some(schema) = batches.first().map(|batch| batch.schema_ref()) else {
            refuse!("it holds no samples")
        };
        let name_of = |names| find_column(schema, names).map(|it| schema.field(it).name().clone());
        let whole = |name: &str| -> Outcome<ArrayRef> {
            let Some(parts) =
                batches.iter().map(|it| it.column_by_name(name)).collect::<Option<Vec<_>>>()
            else {
                refuse!("only some of its files have the column {name:?}");
            };
            let parts = parts.into_iter().map(plain).collect::<Outcome<Vec<_>>>()?;
            Ok(arrow_select::concat::concat(&parts.iter().map(|it| &**it).collect::<Vec<_>>())?)
        };
        let caption = name_of(CAPTION_COLUMNS);
        let (replaced, warnings, classes) = Default::default();
        let mut this = Self { labels: None, classes, replaced, caption, done: 0, warnings };
        let (label, mut names) = declared.unzip();
        let Some(label) = label.or_else(|| name_of(LABEL_COLUMNS)) else {
            if given.is_some() {
                refuse!(
                    "classes were given, but it has no column called {}",
                    LABEL_COLUMNS.join(", ")
                );
            }
            return Ok(this);
        };
        let column = whole(&label)?;
        if let Some(other) =
            name_of(&["class_name", "class"]).filter(|it| *it != label && names.is_none())
        {
            names = names_by_label(&column, &whole(&other)?);
            this.replaced.extend(names.is_some().then_some(other));
        }
        let (labels, classes) = labels(&column, names, given)?;
        this.warnings = doubts(&classes);
        this.replaced.push(label);
        Ok(Self { labels: Some(labels), classes, ..this })
    }

    /// The columns of the next batch, as the index has them.
    pub fn next(&mut self, batch: &RecordBatch) -> Outcome<Vec<(String, ArrayRef)>> {
        let labels = self
            .labels
            .as_ref()
            .map(|all| ("label".into(), all.slice(self.done, batch.num_rows())));
        self.done += batch.num_rows();
        let mut columns = Vec::from_iter(labels);
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if !self.replaced.contains(field.name()) {
                let mut name = free_name(field.name());
                while columns.iter().any(|it: &(String, _)| it.0 == name) {
                    name.push('_');
                }
                columns.push((name, plain(column)?));
            }
        }
        Ok(columns)
    }

    pub fn describe(self, meta: &mut Meta) {
        meta.natural.extend(self.labels.map(|_| "label".into()).or(self.caption));
        meta.classes = self.classes;
    }
}

/// One type for text, and no dictionaries, whose codes differ from part to part.
fn plain(column: &ArrayRef) -> Outcome<ArrayRef> {
    Ok(match column.data_type() {
        DataType::Dictionary(_, values) => plain(&cast(column, values)?)?,
        DataType::Utf8 | DataType::Utf8View => cast(column, &DataType::LargeUtf8)?,
        _ => column.clone(),
    })
}

/// The classes, if each label goes with one name.
fn names_by_label(labels: &ArrayRef, names: &ArrayRef) -> Option<Vec<String>> {
    let labels = cast(labels, &DataType::Int64).ok().filter(|_| labels.data_type().is_integer())?;
    let mut by_label = BTreeMap::new();
    for pair in labels.as_primitive::<Int64Type>().iter().zip(names.as_string_opt::<i64>()?) {
        if let (Some(label), Some(name)) = pair
            && *by_label.entry(label).or_insert(name) != name
        {
            return None;
        }
    }
    let largest = *by_label.keys().last().filter(|&&it| it < MOST_CLASSES)?;
    Some(
        (0..=largest)
            .map(|label| by_label.get(&label).map_or(label.to_string(), |&it| it.into()))
            .collect(),
    )
}
