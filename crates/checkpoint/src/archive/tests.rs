use forebay_store::Stop;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::exercise::{checkpoint, export, open, write};
use super::*;
use crate::pickle::Pickler;

#[test]
fn a_transposed_tensor_is_exported_by_rows() {
    let file =
        export(open(write(&checkpoint(Pickler::tensor)).0, None), false).expect("it is whole");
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
        let (mut file, _) = write(&checkpoint(Pickler::tensor));
        let (right, len) = (export(open(file.clone(), None), false)?, file.len());
        changes.into_iter().for_each(|(at, byte)| file[at % len] = byte);
        prop_assert!(export(open(file, None), false).ok().is_none_or(|it| it == right));
    }

    #[test]
    fn damaged_archives_pickles_and_manifests_are_refused_or_make_sense(changes in vec((any::<usize>(), any::<u8>()), 1..4)) {
        let damaged = |mut seed: Vec<u8>| {
            let len = seed.len();
            changes.iter().for_each(|&(at, byte)| seed[at % len] = byte);
            seed
        };
        exercise::archive_seeds().into_iter().for_each(|it| exercise::archive(&damaged(it)));
        exercise::pickle_seeds().into_iter().for_each(|it| exercise::pickle(&damaged(it)));
        exercise::manifest_seeds().into_iter().for_each(|it| exercise::manifest(&damaged(it)));
    }
}
