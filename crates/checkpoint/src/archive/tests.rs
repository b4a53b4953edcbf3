use forebay_store::Stop;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::copy::Piece;
use crate::pickle::{Container, Document, Kept, Pickler};
use crate::{DTYPES, Export, View};

fn write(records: &[(String, Vec<u8>)]) -> (Vec<u8>, u32) {
    let blueprint = Blueprint::new(records.iter().map(|(name, bytes)| (name.clone(), bytes.len())));
    let mut file = vec![0; blueprint.size];
    let copy = |((_, from), to): (&(_, Vec<u8>), _)| {
        Piece::whole(0, from.len(), Some(to)).take_from(from, false).crc
    };
    let crcs: Vec<_> = records.iter().zip(blueprint.places(&mut file)).map(copy).collect();
    let crc = blueprint.finish(&mut file, crcs);
    (file, crc)
}

fn open(file: Vec<u8>, crc: Option<u32>) -> Archive {
    Archive::open("file".into(), Source::Local(file.into()), crc, 2, &Stop::default())
        .expect("it is in memory")
}

fn checkpoint() -> Vec<(String, Vec<u8>)> {
    let mut pickler = Pickler::default();
    pickler.open(Container::OrderedDict);
    pickler.text("weight");
    let (shape, strides) = (vec![2, 3], vec![1, 2]);
    pickler.tensor(View {
        storage: 0,
        dtype: &DTYPES[0],
        offset: 0,
        shape,
        strides,
        requires_grad: true,
        is_parameter: true,
    });
    pickler.close(Container::OrderedDict);
    let pickle =
        pickler.finish(|_| Kept { skipped: 0, len: 24, is_typed: true, is_left_out: false });
    vec![(PICKLE.into(), pickle), ("data/0".into(), (0..24).collect())]
}

fn export(archive: Archive) -> Result<bytes::Bytes, crate::Error> {
    let mut export = Export::default();
    export.add(archive, false, &Stop::default())?;
    export.render(&Stop::default())
}

#[test]
fn a_transposed_tensor_is_exported_by_rows() {
    let file = export(open(write(&checkpoint()).0, None)).expect("it is whole");
    let firsts: Vec<_> = file[file.len() - 24..].iter().step_by(4).collect();
    assert_eq!(firsts, [&0, &8, &16, &4, &12, &20]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn records_come_back_aligned_and_any_flipped_bit_is_found(sizes in vec(0..40_000_usize, 1..5), bit: usize) {
        let record = |(number, &size): (usize, &usize)| (number.to_string(), (0..size).map(|it| (it % 251) as u8).collect());
        let records: Vec<_> = sizes.iter().enumerate().map(record).collect();
        let ((mut file, crc), stop) = (write(&records), Stop::default());
        prop_assert_eq!(crc, crc32fast::hash(&file));
        let archive = open(file.clone(), Some(crc));
        for (name, bytes) in &records {
            prop_assert_eq!(&archive.record(name, &stop)?, bytes);
        }
        let place = directory::locate(&file, file.len()).expect("it is whole");
        let by_headers = directory::records(&file[place.clone()], place.start, Some(&file)).expect("it is whole");
        prop_assert!(by_headers.values().all(|it| it.start % 64 == 0));
        prop_assert_eq!(Some(by_headers), directory::records(&file[place.clone()], place.start, None));
        let at = bit / 8 % file.len();
        file[at] ^= 1 << (bit % 8);
        prop_assert!(open(file, Some(crc)).verify(&stop).is_err());
    }

    #[test]
    fn a_damaged_archive_gives_an_error_or_the_right_tensors(changes in vec((any::<usize>(), any::<u8>()), 1..4)) {
        let (mut file, _) = write(&checkpoint());
        let (right, len) = (export(open(file.clone(), None))?, file.len());
        changes.into_iter().for_each(|(at, byte)| file[at % len] = byte);
        prop_assert!(export(open(file, None)).ok().is_none_or(|it| it == right));
    }

    #[test]
    fn no_pickle_is_exported_unless_it_parses(changes in vec((any::<usize>(), any::<u8>()), 1..4)) {
        let mut records = checkpoint();
        let len = records[0].1.len();
        changes.into_iter().for_each(|(at, byte)| records[0].1[at % len] = byte);
        let parses = Document::parse(&records[0].1).is_some();
        prop_assert!(export(open(write(&records).0, None)).is_err() || parses);
    }
}
