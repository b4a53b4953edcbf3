//! What holds for any bytes, and valid ones to start from. Seeded tests and fuzz targets share it.
//!
//! No path in a manifest is followed, since random text could name any file or host.

use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::RecordBatch;
use forebay_store::{Location, Object, Stop};

use super::{Scanner, arrays, manifest, tokens, webdataset};
use crate::error::Outcome;
use crate::{Boundaries, Cut, TokenType};

/// Members lie within the shard, and every column has a value for each sample.
pub fn tar(shard: &[u8]) {
    let mut bytes = shard.to_vec();
    // Otherwise hardly any change to a header would get past its checksum.
    for block in bytes.as_chunks_mut::<512>().0.iter_mut().filter(|it| it[257..262] == *b"ustar") {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        *block = *header.as_bytes();
    }
    let scanner = Scanner { is_slow: false, cache: None, stop: &Stop::default(), _hold: None };
    let Ok(shard) = with_file(&bytes, |file| webdataset::scan(file, &scanner)) else { return };
    let mut members = shard.samples.iter().flat_map(|it| &it.members);
    assert!(members.all(|(_, offset, size)| offset + size <= bytes.len() as u64));
    assert!(shard.columns.values().flatten().all(|it| it.len() == shard.samples.len()));
}

/// With plain, long and extended headers.
pub fn tar_seeds() -> Vec<Vec<u8>> {
    let shard = |key: &str, extensions: &[(&str, &[u8])]| {
        let mut builder = tar::Builder::new(Vec::new());
        builder.append_pax_extensions(extensions.iter().copied())?;
        for (field, content) in [("json", r#"{"a": {"B": 1.5}, "c": "d", "e": [1]}"#), ("cls", "7")]
        {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            builder.append_data(&mut header, format!("{key}.{field}"), content.as_bytes())?;
        }
        builder.into_inner()
    };
    let extensions: [(_, &[u8]); 2] = [("path", b"b/1.json"), ("size", b"37")];
    [shard("a/0", &[]), shard(&"é".repeat(60), &[]), shard("a/0", &extensions)]
        .map(|it| it.expect("it is written to memory"))
        .into()
}

/// Each row has a path.
pub fn csv(text: &[u8]) {
    check_manifest(text, manifest::delimited::read);
}

/// As a program and as a spreadsheet write them.
pub fn csv_seeds() -> Vec<Vec<u8>> {
    let texts = [
        "path,label,ok\na.jpg,1,true\n./b\\c.png,N/A,False\npath,label,ok\n",
        "Title\r\n\r\nBild;Maß;;Text\r\na.jpg;1.234,5;x; \"a\"\r\n\"b.jpg\";0,5;;\"c\nd\"\r\n",
    ];
    texts.map(Vec::from).into()
}

/// Each row has a path.
pub fn jsonl(text: &[u8]) {
    check_manifest(text, manifest::jsonl::read);
}

/// With nested values, and ones that change their type.
pub fn jsonl_seeds() -> Vec<Vec<u8>> {
    let texts = [
        "{\"path\":\"a.jpg\",\"label\":1,\"b\":[[1.5]]}\n\n{\"path\":\"é.jpg\",\"label\":\"x\"}\n",
        "{\"image\":{\"path\":\"a.png\"},\"c\":[{\"d\":true},null]}\r\n{\"image\":{\"path\":\"b\"}}",
    ];
    texts.map(Vec::from).into()
}

fn check_manifest(text: &[u8], read: fn(&str) -> Outcome<Vec<RecordBatch>>) {
    let table = read(&String::from_utf8_lossy(text)).and_then(manifest::split_off_paths);
    if let Ok((paths, batches)) = table {
        assert_eq!(paths.len(), batches.iter().map(RecordBatch::num_rows).sum::<usize>());
        assert!(paths.iter().all(|it| !it.is_empty()));
    }
}

/// As rows of an array or as tokens, all that a header promises lies within the file.
pub fn array(bytes: &[u8]) {
    let stop = Stop::default();
    with_file(bytes, |file| {
        if let Ok((_, rows)) = arrays::npy_header(file, &stop) {
            assert!(rows.first + rows.count * rows.len <= file.size);
        }
        if let Ok(layout) = tokens::flat(file, Some(TokenType::Uint16), &stop) {
            assert!(layout.first_byte + layout.tokens * layout.dtype.bytes() <= file.size);
        }
    });
}

/// NumPy's in two versions, and llm.c's.
pub fn array_seeds() -> Vec<Vec<u8>> {
    let rest = b"{'descr': '<u2', 'fortran_order': False, 'shape': (2, 3), }\n123456789012";
    let mut llm_c = [20240520_u32, 1, 4].map(u32::to_le_bytes).concat();
    llm_c.resize(1024 + 8, 0);
    let npy = |head: &[u8]| [b"\x93NUMPY", head, rest].concat();
    vec![npy(b"\x01\0\x3c\0"), npy(b"\x02\0\x3c\0\0\0"), llm_c]
}

/// Takes the `.idx` of 16 bytes of tokens. Its documents start in order, and within the file.
pub fn megatron(index: &[u8]) {
    if let Ok(layout) = megatron_layout(index) {
        assert!(layout.document_starts.iter().chain([&layout.tokens]).is_sorted());
    }
}

fn megatron_layout(index: &[u8]) -> Outcome<tokens::Layout> {
    let cut = Cut { window: 1, stride: 1, dtype: None, boundaries: Some(Boundaries::Indexed) };
    with_file(&[0; 16], |file| {
        with_file(index, |index| tokens::megatron(file, index, cut, &Stop::default()))
    })
}

/// Three sequences in two documents.
pub fn megatron_seeds() -> Vec<Vec<u8>> {
    let counts = [3, 3].map(u64::to_le_bytes).concat();
    let lengths = [2, 3, 3].map(u32::to_le_bytes).concat();
    let pointers_and_documents = [0, 4, 10, 0, 2, 3].map(u64::to_le_bytes).concat();
    vec![[tokens::MEGATRON_MAGIC, &[8], &counts, &lengths, &pointers_and_documents].concat()]
}

#[expect(clippy::disallowed_methods, reason = "it stands for a user's file")]
fn with_file<T>(bytes: &[u8], work: impl FnOnce(&Object) -> T) -> T {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("forebay-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
    let path = std::env::temp_dir().join(name);
    std::fs::write(&path, bytes).expect("the temporary folder takes files");
    let outcome = work(&Location::Local(path.clone()).open(&Stop::default()).expect("it is there"));
    std::fs::remove_file(path).expect("it is there");
    outcome
}

#[test]
fn damaged_files_are_refused_or_make_sense() {
    let mut random = forebay_order::Random::new(1);
    let mut damage = |exercise: fn(&[u8]), seeds: Vec<Vec<u8>>| {
        for mut bytes in seeds.into_iter().cycle().take(1000) {
            for _ in 0..=random.below(3) {
                let [to, from] = [0; 2].map(|_| random.below(bytes.len() as u64) as usize);
                // A byte from elsewhere in the file is likelier to mean something.
                bytes[to] = if random.chance(0.5) { bytes[from] } else { random.below(256) as u8 };
            }
            exercise(&bytes);
        }
    };
    damage(tar, tar_seeds());
    damage(csv, csv_seeds());
    damage(jsonl, jsonl_seeds());
    damage(array, array_seeds());
    damage(megatron, megatron_seeds());
}

#[test]
fn a_document_past_the_last_token_is_refused() {
    let mut index = megatron_seeds().remove(0);
    let second_pointer = index.len() - 5 * 8;
    // The second document now starts with the second sequence, at byte 100 of 16.
    (index[second_pointer], index[second_pointer + 3 * 8]) = (100, 1);
    assert!(
        matches!(megatron_layout(&index), Err(crate::error::Fault::Bad(it)) if it.contains("past"))
    );
}
