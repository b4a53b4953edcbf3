//! The index as a table of columns.

use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow_schema::SchemaRef;

use crate::Dataset;
use crate::index::{self, CHUNK_ROWS};

impl Dataset {
    /// The columns that users see.
    pub fn schema(&self) -> SchemaRef {
        self.public_rows(&[]).schema()
    }

    /// All that a batch can hold.
    pub fn fields(&self) -> Vec<String> {
        let (meta, schema) = (self.meta(), self.schema());
        let columns = schema.fields().iter().map(|field| field.name().clone());
        let computed: &[&str] = match meta.cut.and_then(|it| it.boundaries) {
            Some(_) => &["positions", "documents"],
            None if meta.has_boxes => &["target"],
            None => &[],
        };
        let others = computed.iter().map(|&it| it.into()).chain(columns);
        meta.stored
            .iter()
            .cloned()
            .chain(others.filter(|name| !meta.stored.contains(name)))
            .collect()
    }

    fn public_rows(&self, rows: &[usize]) -> RecordBatch {
        let stored = self.index().gather(rows, |name| !index::is_mask(name));
        self.index().public(&stored, rows.iter().map(|&row| row as i64).collect())
    }

    pub(crate) fn public_chunk(&self, number: usize) -> RecordBatch {
        let (stored, first) = (&self.index().chunk(number), (number * CHUNK_ROWS) as i64);
        self.index()
            .public(stored, Int64Array::from_iter_values(first..first + stored.num_rows() as i64))
    }

    /// The index of the selected rows, in parts.
    pub fn table(&self) -> Vec<RecordBatch> {
        if self.selection.is_none() {
            return (0..self.index().chunk_count())
                .map(|number| self.public_chunk(number))
                .collect();
        }
        self.rows()
            .collect::<Vec<_>>()
            .chunks(CHUNK_ROWS)
            .map(|rows| self.public_rows(rows))
            .collect()
    }

    /// One of the columns that users see, for these rows.
    pub fn column(&self, name: &str, rows: &[usize]) -> ArrayRef {
        let needed =
            |it: &str| it == name || it == "key" || it == "label" || it.starts_with("_size.");
        let stored = self.index().gather(rows, needed);
        self.index().public(&stored, rows.iter().map(|&row| row as i64).collect())[name].clone()
    }

    /// Whether any row of the whole index lacks a value in this column.
    pub fn has_gaps(&self, name: &str) -> bool {
        let mut columns = self.index().chunks.iter().filter_map(|it| it.batch.column_by_name(name));
        columns.any(|column| column.null_count() > 0)
    }

    /// The columns that came with the source, for these rows: all but the keys and the places.
    pub fn own_columns(&self, rows: &[usize]) -> Vec<(String, ArrayRef)> {
        let stored = self.index().gather(rows, |name| !index::is_place(name));
        let names = stored.schema_ref().fields().iter().map(|field| field.name().clone());
        names.zip(stored.columns().iter().cloned()).filter(|it| it.0 != "key").collect()
    }
}
