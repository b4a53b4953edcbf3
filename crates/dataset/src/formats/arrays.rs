//! Files of records that all have one length: CIFAR-10's batches and NumPy's arrays.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array};
use forebay_store::{CELL, Object, Stop};
use npyz::{DType, NpyFile, NpyHeader, Order};

use super::labels::labels;
use super::{Build, read_text};
use crate::discover::Found;
use crate::error::{Outcome, refuse};
use crate::index::{BATCH_ROWS, Rows};
use crate::{ArrayType, Format, Meta, RawImage};

const CIFAR_PIXELS: u64 = 3 * 32 * 32;
const CIFAR_RECORD: u64 = 1 + CIFAR_PIXELS;
const CIFAR_CLASSES: [&str; 10] =
    ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"];
/// NumPy's headers are padded to 64 bytes, and only those of records grow long.
const NPY_HEADER_BYTES: u64 = 1024;
const NO_PLAIN_ARRAY: &str = "it must be an array of numbers with one sample in each row";

#[derive(Clone, Copy)]
pub(super) struct Records {
    pub first: u64,
    stride: u64,
    pub len: u64,
    pub count: u64,
}

fn write_rows(
    build: &mut Build,
    files: &[(&Object, Records)],
    stored: &[String],
    labels: Option<&ArrayRef>,
) -> Outcome<()> {
    let (mut rows, mut done) = (Rows::new(stored), 0);
    for &(file, records) in files {
        let (object, name) = (build.add_file(file, 0), build.found.name_of(file));
        for start in (0..records.count).step_by(BATCH_ROWS) {
            let end = records.count.min(start + BATCH_ROWS as u64);
            for number in start..end {
                let place = Some((records.first + number * records.stride, records.len));
                rows.push(
                    &format!("{}#{number}", name.display()),
                    object,
                    std::iter::repeat(place),
                );
            }
            let labels =
                labels.map(|all| ("label".into(), all.slice(done, (end - start) as usize)));
            build.writer.add_rows(rows.finish(labels))?;
            done += (end - start) as usize;
        }
    }
    Ok(())
}

pub(super) fn build_cifar10(build: &mut Build) -> Outcome<Meta> {
    let (scanner, found) = (build.scanner(), build.found);
    let own_labels = build.about_each(&found.files, |file| {
        if file.size % CIFAR_RECORD != 0 {
            refuse!("its {} bytes are not whole CIFAR-10 records of {CIFAR_RECORD}", file.size);
        }
        let (mut reader, mut labels, mut block) = (scanner.open(file)?, Vec::new(), Vec::new());
        while reader.by_ref().take(256 * CIFAR_RECORD).read_to_end(&mut block)? > 0 {
            let offsets = (labels.len() as u64 * CIFAR_RECORD + 1..).step_by(CIFAR_RECORD as usize);
            let records = block.chunks_exact(CIFAR_RECORD as usize);
            let pieces: Vec<_> = offsets.zip(records.clone().map(|record| &record[1..])).collect();
            scanner.cache.map(|cache| cache.insert(file.key(), CELL, &pieces));
            labels.extend(records.map(|record| i64::from(record[0])));
            block.clear();
        }
        Ok(labels)
    })?;
    let lines = |text: &str| {
        Ok(text.lines().map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect())
    };
    let names: Vec<String> = match found.annotations.first() {
        Some(file) => build.about(file, |file| read_text(file, build.stop, lines))?,
        None => CIFAR_CLASSES.map(String::from).into(),
    };
    let column = own_labels.concat();
    if let Some(label) = column.iter().find(|&&label| label >= names.len() as i64) {
        refuse!("it has the label {label}, so it is not CIFAR-10");
    }
    let (labels, classes) =
        labels(&(Arc::new(Int64Array::from(column)) as ArrayRef), Some(names), build.classes)?;
    let records = |file: &Object| Records {
        first: 1,
        stride: CIFAR_RECORD,
        len: CIFAR_PIXELS,
        count: file.size / CIFAR_RECORD,
    };
    let files: Vec<_> = found.files.iter().map(|file| (file, records(file))).collect();
    let raw_image = Some(RawImage { width: 32, height: 32, channels: 3, planar: true });
    let meta = Meta { raw_image, ..Meta::images(Format::Cifar10, Some(classes)) };
    write_rows(build, &files, &meta.stored, Some(&labels))?;
    Ok(meta)
}

pub(super) fn npy_header(file: &Object, stop: &Stop) -> Outcome<(ArrayType, Records)> {
    let start = file.read(0..file.size.min(NPY_HEADER_BYTES), stop)?;
    check_npy_header(&start)?;
    let mut rest = &start[..];
    let header = NpyHeader::from_reader(&mut rest);
    let header = header.map_err(|error| {
        std::io::Error::other(format!("it is not a .npy array of numbers ({error})"))
    })?;
    let (DType::Plain(dtype), Some((&count, shape))) =
        (header.dtype(), header.shape().split_first())
    else {
        refuse!("{NO_PLAIN_ARRAY}");
    };
    let name = dtype.to_string();
    if !name[1..].starts_with(['b', 'i', 'u', 'f', 'c']) {
        refuse!("its type is {name}, not a number");
    } else if header.order() == Order::Fortran && shape.iter().any(|&side| side > 1) {
        refuse!("it is in Fortran order; save numpy.ascontiguousarray of it");
    }
    let len = shape.iter().fold(dtype.size_field(), |len, &side| len.saturating_mul(side));
    let first = (start.len() - rest.len()) as u64;
    if len == 0 || len.saturating_mul(count) > file.size - first {
        refuse!("it is empty or cut short: its header promises the shape {:?}", header.shape());
    }
    Ok((ArrayType { dtype: name, shape: shape.into() }, Records { first, stride: len, len, count }))
}

/// npyz allocates what a header claims, and takes twice as long for each bracket that is left open.
fn check_npy_header(start: &[u8]) -> Outcome<()> {
    let (len, rest) = match start.strip_prefix(b"\x93NUMPY") {
        Some([1, _, a, b, rest @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        Some([_, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return Ok(()),
    };
    // The dictionary and the shape have one each.
    if rest.iter().take(len as usize).filter(|it| b"{([".contains(it)).count() > 2 {
        refuse!("{NO_PLAIN_ARRAY}");
    } else if u64::from(len) > NPY_HEADER_BYTES {
        refuse!("its header has over {NPY_HEADER_BYTES} bytes");
    }
    Ok(())
}

fn npy_numbers(file: &Object, stop: &Stop) -> Outcome<Vec<f64>> {
    let bytes = file.read(0..file.size, stop)?;
    macro_rules! first_that_fits {
        ($($number:ty),*) => {$(
            if let Ok(values) = NpyFile::new(&bytes[..])?.data::<$number>() {
                return values.map(|value| Ok(value? as f64)).collect();
            }
        )*};
    }
    first_that_fits!(i64, i32, i16, i8, u64, u32, u16, u8, f32, f64);
    Ok(NpyFile::new(&bytes[..])?.into_vec::<bool>()?.into_iter().map(f64::from).collect())
}

fn as_image(array: &ArrayType) -> Option<RawImage> {
    let (height, width, channels, planar) = match array.shape[..] {
        _ if !array.dtype.ends_with("u1") => return None,
        [height, width] => (height, width, 1, false),
        [height, width, channels @ (1 | 3 | 4)] => (height, width, channels, false),
        [channels @ (1 | 3 | 4), height, width] => (height, width, channels, true),
        _ => return None,
    };
    Some(RawImage {
        width: width as usize,
        height: height as usize,
        channels: channels as usize,
        planar,
    })
}

type Npy<'a> = (&'a Object, ArrayType, Records);

/// Puts files of labels in the order of their arrays. Names sort unreliably: `1_y` follows `10_y`.
fn pair<'a>(found: &Found, files: &[Npy], labels: Vec<Npy<'a>>) -> Outcome<Vec<Npy<'a>>> {
    let numbers = |file: &Npy| -> Vec<u64> {
        let name = found.name_of(file.0).to_string_lossy().into_owned();
        name.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
    };
    if labels.is_empty() || labels.len() == 1 && files.iter().map(numbers).is_sorted() {
        return Ok(labels);
    }
    let by_number: HashMap<_, _> = labels.iter().map(|it| (numbers(it), it)).collect();
    let paired: Option<Vec<_>> =
        files.iter().map(|it| by_number.get(&numbers(it)).copied().cloned()).collect();
    let paired = paired.filter(|_| by_number.len() == files.len() && labels.len() == files.len());
    let fits = |labels: &Vec<Npy>| {
        labels.iter().map(|it| it.2.count).eq(files.iter().map(|it| it.2.count))
    };
    match paired.or((!found.annotations.is_empty()).then_some(labels)).filter(fits) {
        Some(labels) => Ok(labels),
        None => refuse!(
            "it is unclear which labels belong to which array; \
             pass a list of arrays, and as annotations a list with the labels of each"
        ),
    }
}

/// Arrays of one number a row are the labels of the others.
pub(super) fn build_npy(build: &mut Build) -> Outcome<Meta> {
    let (found, stop) = (build.found, build.stop);
    let with_header = |file| npy_header(file, stop).map(|(array, records)| (file, array, records));
    let is_labels = |array: &ArrayType| matches!(array.shape[..], [] | [1]);
    let (mut label_files, mut files): (Vec<_>, Vec<_>) =
        build.about_each(&found.files, with_header)?.into_iter().partition(|it| is_labels(&it.1));
    if files.is_empty() {
        std::mem::swap(&mut files, &mut label_files);
    }
    if !found.annotations.is_empty() {
        label_files = build.about_each(&found.annotations, with_header)?;
    }
    let array = files[0].1.clone();
    let describe = |(file, array, _): &(&Object, ArrayType, _)| {
        format!(
            "{} has rows of {} and shape {:?}",
            found.name_of(file).display(),
            array.dtype,
            array.shape
        )
    };
    if let Some(odd) = files.iter().find(|it| it.1 != array) {
        refuse!(
            "{}, but {}; name the files that belong together",
            describe(&files[0]),
            describe(odd)
        );
    } else if let Some(odd) = label_files.iter().find(|it| !is_labels(&it.1)) {
        refuse!("labels are one number a row, but {}", describe(odd));
    }
    let label_files = pair(found, &files, label_files)?;
    let word = |file: &Npy| file.0.location.name().to_string_lossy().replace(char::is_numeric, "");
    let warnings = files.iter().find(|it| word(it) != word(&files[0])).map(|other| {
        let [one, other] = [&files[0], other].map(|it| it.0.location.name().display());
        format!("{one} and {other} are joined end to end; if they differ in kind, name one")
    });
    let numbers = label_files.iter().map(|it| build.about(it.0, |file| npy_numbers(file, stop)));
    let numbers = numbers.collect::<Outcome<Vec<_>>>()?.concat();
    let count: u64 = files.iter().map(|it| it.2.count).sum();
    let (labels, classes) = match label_files.is_empty() {
        true if build.classes.is_some() => refuse!("classes were given, but no labels"),
        true => (None, None),
        false if numbers.len() as u64 != count => {
            refuse!("it has {count} samples, but {} labels", numbers.len())
        }
        false => {
            Some(labels(&(Arc::new(Float64Array::from(numbers)) as ArrayRef), None, build.classes)?)
                .unzip()
        }
    };

    let mut meta = Meta {
        raw_image: as_image(&array),
        array: Some(array),
        warnings: warnings.into_iter().collect(),
        ..Meta::images(Format::Npy, classes)
    };
    meta.stored.push("array".into());
    if meta.raw_image.is_none() {
        meta.stored.remove(0);
        meta.natural[0] = "array".into();
    }
    let files: Vec<_> = files.iter().map(|it| (it.0, it.2)).collect();
    write_rows(build, &files, &meta.stored, labels.as_ref())?;
    Ok(meta)
}
