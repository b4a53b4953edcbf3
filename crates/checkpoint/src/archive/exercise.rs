//! What holds for any bytes, and valid ones to start from. Seeded tests and fuzz targets share it.

use forebay_store::Stop;

use super::*;
use crate::copy::Piece;
use crate::pickle::{Container, Document, Kept, Pickler};
use crate::{DTYPES, Export, File, Part, Save, View, is_inside};

/// Records do not overlap, and all of a verified archive can be read.
pub fn archive(file: &[u8]) {
    let (archive, stop) = (open(file.into(), None), Stop::default());
    assert!(archive.records.values().map(|it| it.len).sum::<usize>() <= file.len());
    let is_whole = archive.verify(&stop).is_ok();
    assert!(archive.records.keys().all(|it| archive.record(it, &stop).is_ok() || !is_whole));
    check_export(archive, false);
}

/// As we write them, and without the comment that says so.
pub fn archive_seeds() -> Vec<Vec<u8>> {
    let ours = pickle_seeds().into_iter().map(|pickle| write(&records(pickle)).0);
    ours.flat_map(|file| [file[..file.len() - COMMENT.len()].into(), file]).collect()
}

/// Only a pickle that parses is exported.
pub fn pickle(pickle: &[u8]) {
    let (parses, file) = (Document::parse(pickle).is_some(), write(&records(pickle.into())).0);
    for is_sharded in [false, true] {
        assert!(!check_export(open(file.clone(), None), is_sharded) || parses);
    }
}

/// Each holds one tensor.
pub fn pickle_seeds() -> Vec<Vec<u8>> {
    [Pickler::tensor, as_shard, among_references].map(|it| checkpoint(it).remove(0).1).into()
}

/// Takes what lies inside the checksum. It names only files of its own, and can be written again.
pub fn manifest(save: &[u8]) {
    let crc = crc32fast::hash(save);
    let head = format!(r#"{{"format":"forebay-checkpoint","version":1,"crc32":{crc},"save":"#);
    if let Ok(save) = Save::decode(&[head.as_bytes(), save, b"}"].concat()) {
        assert!(save.files().all(|it| is_inside(&it.name)));
        assert_eq!(Save::decode(&save.encode()), Ok(save));
    }
}

/// One save of one file.
pub fn manifest_seeds() -> Vec<Vec<u8>> {
    let files = vec![File { name: "a/rank-0.pt".into(), size: 24, crc32: 7 }];
    let save = Save {
        metric: Some(0.25),
        notes: [("a".into(), "b".into())].into(),
        stale: vec!["old.pt".into()],
        parts: vec![Part { rank: 0, content: Some("c".into()), files }],
        ..Save::default()
    };
    vec![serde_json::to_vec(&save).expect("every key is text")]
}

/// Tells whether there is an export. Its header must account for all the bytes that follow.
fn check_export(archive: Archive, is_sharded: bool) -> bool {
    let Ok(file) = export(archive, is_sharded) else { return false };
    let mut rest = crate::cursor::Cursor(&file);
    let header: serde_json::Map<_, _> =
        rest.counted(8).and_then(|it| serde_json::from_slice(it).ok()).expect("it has a header");
    let end = header.values().filter_map(|it| it["data_offsets"][1].as_u64()).max();
    assert_eq!(end.unwrap_or(0), rest.0.len() as u64);
    true
}

pub(super) fn write(records: &[(String, Vec<u8>)]) -> (Vec<u8>, u32) {
    let blueprint = Blueprint::new(records.iter().map(|(name, bytes)| (name.clone(), bytes.len())));
    let mut file = vec![0; blueprint.size];
    let copy = |((_, from), to): (&(_, Vec<u8>), _)| {
        Piece::whole(0, from.len(), Some(to)).take_from(from, false).crc
    };
    let crcs: Vec<_> = records.iter().zip(blueprint.places(&mut file)).map(copy).collect();
    let crc = blueprint.finish(&mut file, crcs);
    (file, crc)
}

pub(super) fn open(file: Vec<u8>, crc: Option<u32>) -> Archive {
    Archive::open("file".into(), Source::Local(file.into()), crc, 2, &Stop::default())
        .expect("it is in memory")
}

/// The records of one transposed tensor, which `wrap` puts into a dictionary.
pub(super) fn checkpoint(wrap: fn(&mut Pickler, View<usize>)) -> Vec<(String, Vec<u8>)> {
    let mut pickler = Pickler::default();
    pickler.open(Container::OrderedDict);
    pickler.text("weight");
    let view = View {
        storage: 0,
        dtype: &DTYPES[0],
        offset: 0,
        shape: vec![2, 3],
        strides: vec![1, 2],
        requires_grad: true,
        is_parameter: true,
    };
    wrap(&mut pickler, view);
    pickler.close(Container::OrderedDict);
    records(pickler.finish(|_| Kept { skipped: 0, len: 24, is_typed: true, is_left_out: false }))
}

fn records(pickle: Vec<u8>) -> Vec<(String, Vec<u8>)> {
    vec![(PICKLE.into(), pickle), ("data/0".into(), (0..24).collect())]
}

fn as_shard(pickler: &mut Pickler, view: View<usize>) {
    let sizes = |pickler: &mut Pickler, sizes: [i64; 2]| {
        pickler.open(Container::Tuple);
        sizes.into_iter().for_each(|it| pickler.int(it));
        pickler.close(Container::Tuple);
    };
    pickler.open(Container::Tuple);
    sizes(pickler, [4, 3]);
    pickler.open(Container::Dict);
    sizes(pickler, [2, 0]);
    pickler.tensor(view);
    pickler.close(Container::Dict);
    pickler.close(Container::Tuple);
}

/// Python's pickler refers back to what it has written, which ours never does.
fn among_references(pickler: &mut Pickler, view: View<usize>) {
    pickler.open(Container::List);
    pickler.embed(b"\x80\x02]q\0X\x01\0\0\0kq\x01a}h\x01h\0s\x86.");
    pickler.int(i64::MAX);
    pickler.float(0.5);
    pickler.tensor(View { is_parameter: false, strides: vec![3, 1], ..view });
    pickler.close(Container::List);
}

pub(super) fn export(archive: Archive, is_sharded: bool) -> Result<bytes::Bytes, crate::Error> {
    let mut export = Export::default();
    export.add(archive, is_sharded, &Stop::default())?;
    export.render(&Stop::default())
}
