//! Views a written index, without copying or touching its columns.
#![allow(unsafe_code)]

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, StringArray};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use forebay_store::{Blob, Key, Location, Stores};

use super::{Chunk, Index, Meta, Objects, Windows};
use crate::error::{Outcome, refuse};

impl Index {
    /// `blob` must come from an `IndexWriter` of this build.
    pub fn read(blob: Blob, root: Location, stores: Arc<Stores>, signature: Key) -> Outcome<Self> {
        let meta_end = blob.len() - 3 * size_of::<u64>();
        let [rows_end, objects_end, fingerprint] =
            [0, 1, 2].map(|it| u64::from_le_bytes(blob[meta_end..].as_chunks().0[it]));
        let (rows_end, objects_end) = (rows_end as usize, objects_end as usize);
        let meta: Meta = serde_json::from_slice(&blob[objects_end..meta_end])?;
        let chunks = batches(blob.slice(..rows_end))?.into_iter();
        let Some(chunks) =
            chunks.map(|batch| Chunk::new(batch, &meta.stored)).collect::<Option<Vec<_>>>()
        else {
            refuse!("its index lacks a column that says where samples lie");
        };
        let objects = &batches(blob.slice(rows_end..objects_end))?[0];
        let objects = Objects {
            names: objects["name"].as_binary().clone(),
            sizes: objects["size"].as_primitive().clone(),
            modified: objects["modified"].as_primitive().clone(),
            tags: objects["tag"].as_string().clone(),
            parts: objects["part"].as_primitive().clone(),
        };
        let class_names = Arc::new(StringArray::from_iter_values(&meta.classes));
        let windows = meta.cut.and_then(|cut| Windows::new(cut, chunks[0].clone()));
        let fingerprint = windows.as_ref().map_or(fingerprint, |it| it.fingerprint);
        Ok(Self {
            meta,
            root,
            stores,
            signature,
            fingerprint,
            chunks,
            windows,
            objects,
            class_names,
        })
    }
}

fn batches(stream: Blob) -> Outcome<Vec<RecordBatch>> {
    // SAFETY: we wrote these bytes from valid arrays, and the cache has verified their checksum.
    // Validating them would make every page of the index resident in every rank.
    let mut decoder = unsafe { StreamDecoder::new().with_skip_validation(true) };
    let (mut buffer, mut batches) = (Buffer::from(stream), Vec::new());
    while !buffer.is_empty() {
        batches.extend(decoder.decode(&mut buffer)?);
    }
    Ok(batches)
}
