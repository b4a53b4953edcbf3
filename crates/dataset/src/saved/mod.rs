//! An index as a Parquet file: what `save_index` writes, and what makes shards a pack.
//!
//! Users keep these, so their layout is versioned; docs/formats.md states it.

mod read;
mod write;

use arrow_array::{ArrayRef, RecordBatch};
pub(crate) use read::build;
pub use read::read_saved_rows;
use serde::{Deserialize, Serialize};
pub use write::SavedIndex;

use crate::Meta;
use crate::error::{Outcome, refuse};
use crate::formats::parquet_file::ParquetFile;
use crate::index::{OBJECT, batch_of};

const VERSION: u32 = 1;
const NOTE: &str = "forebay";
const FILE: &str = "_file";
const FILE_SIZE: &str = "_file_size";
const FILE_MODIFIED: &str = "_file_modified";
const FILE_TAG: &str = "_file_tag";
const FILE_PART: &str = "_file_part";

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    version: u32,
    #[serde(flatten)]
    meta: Meta,
}

impl Header {
    pub fn of(file: &ParquetFile) -> Outcome<Option<Self>> {
        let Some(note) = file.note(NOTE) else { return Ok(None) };
        let version = serde_json::from_str::<serde_json::Value>(note)?["version"].clone();
        if version != VERSION {
            refuse!(
                "its format has version {version}, and this Forebay reads up to {VERSION}; upgrade it"
            );
        }
        Ok(Some(serde_json::from_str(note)?))
    }
}

/// Puts `files` in the place of the column of object numbers, or of other file columns.
fn with_files(rows: &RecordBatch, files: Vec<(&str, ArrayRef)>) -> RecordBatch {
    let own = rows
        .schema_ref()
        .fields()
        .iter()
        .map(|it| &**it.name())
        .zip(rows.columns().iter().cloned());
    batch_of(own.filter(|it| it.0 != OBJECT && !it.0.starts_with(FILE)).chain(files))
}
