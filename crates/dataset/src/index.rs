//! The Arrow columns that every format fills.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    Array, ArrayRef, DictionaryArray, Int64Array, LargeStringArray, RecordBatch, StringArray,
    UInt64Array,
};

pub(crate) struct Index {
    pub root: PathBuf,
    pub keys: LargeStringArray,
    /// The rows whose path is not Unicode, so that their key only resembles it.
    pub exact_paths: HashMap<usize, PathBuf>,
    pub sizes: UInt64Array,
    /// When each file was last written, in nanoseconds since 1970.
    pub versions: Int64Array,
    pub labels: Option<Int64Array>,
    pub classes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Index {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn path(&self, row: usize) -> PathBuf {
        match self.exact_paths.get(&row) {
            Some(path) => self.root.join(path),
            None => self.root.join(self.keys.value(row)),
        }
    }

    /// The columns that users see.
    pub fn table(&self) -> RecordBatch {
        let mut columns: Vec<(_, ArrayRef)> = vec![
            ("row", Arc::new(Int64Array::from_iter_values(0..self.len() as i64))),
            ("key", Arc::new(self.keys.clone())),
            ("size", Arc::new(self.sizes.clone())),
        ];
        if let Some(labels) = &self.labels {
            let names = Arc::new(StringArray::from_iter_values(&self.classes));
            let class_names = DictionaryArray::<Int32Type>::new(labels.unary(|l| l as i32), names);
            columns.push(("label", Arc::new(labels.clone())));
            columns.push(("class_name", Arc::new(class_names)));
        }
        RecordBatch::try_from_iter(columns).expect("the columns have one length")
    }
}
