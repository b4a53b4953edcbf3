//! One module for each format. Each writes rows and objects, and returns what holds for all.

mod arrays;
pub(crate) mod coco;
mod columns;
pub(crate) mod embedded;
#[cfg(any(test, feature = "fuzz"))]
pub mod exercise;
mod folder;
mod json_columns;
pub(crate) mod labels;
mod manifest;
mod named;
pub(crate) mod parquet_file;
mod tokens;
mod webdataset;

use std::fs::File;
use std::io::{Read, Seek};

use forebay_store::{Cache, Object, Stop, Stores, Stream};
use parquet_file::ParquetFile;

use crate::discover::Found;
use crate::error::{Outcome, refuse};
use crate::index::IndexWriter;
use crate::{Cut, Format, Meta, saved};

/// Manifests and annotations are read whole. Objects365's, the largest in use, has 5 GB.
const MAX_TEXT_BYTES: u64 = 16 << 30;
/// Indexing mostly waits for storage, so it takes more threads than there may be cores.
const THREADS: usize = 8;

pub(crate) struct Build<'a> {
    pub found: &'a Found,
    pub classes: Option<&'a [String]>,
    pub cut: Option<Cut>,
    pub stores: &'a Stores,
    pub cache: Option<&'a Cache>,
    pub is_slow: bool,
    /// Whether samples that indexing has to read from a slow source are kept.
    pub fills_cache: bool,
    pub in_order: bool,
    pub stop: &'a Stop,
    pub writer: IndexWriter<'a>,
}

pub(crate) fn build(build: &mut Build) -> Outcome<Meta> {
    let mut meta = match build.found.format {
        Format::Folder => folder::build(build),
        Format::Csv | Format::Jsonl => manifest::build(build),
        Format::Coco => coco::build(build),
        Format::WebDataset => webdataset::build(build),
        Format::Cifar10 => arrays::build_cifar10(build),
        Format::Tokens => tokens::build(build),
        Format::Npy => arrays::build_npy(build),
        format @ (Format::Parquet | Format::Pack | Format::Index) => {
            let first =
                build.about(&build.found.files[0], |file| ParquetFile::open(file, build.stop))?;
            match saved::Header::of(&first)? {
                Some(_) if build.found.files.len() > 1 => {
                    refuse!("name one pack or saved index, not several")
                }
                Some(header) => saved::build(build, &first, header),
                None if format != Format::Parquet => {
                    refuse!("{} was not written by Forebay; pass format=", first.object.location)
                }
                None if embedded::is_embedded(&first) => embedded::build(build),
                None => manifest::build(build),
            }
        }
    }?;
    meta.warnings.splice(0..0, build.found.warnings.iter().cloned());
    Ok(meta)
}

trait Scan: Read + Seek {}
impl<T: Read + Seek> Scan for T {}

impl<'a> Build<'a> {
    /// Runs `work` on a file, and names that in any complaint.
    fn about<T>(
        &self,
        file: &'a Object,
        work: impl FnOnce(&'a Object) -> Outcome<T>,
    ) -> Outcome<T> {
        work(file).map_err(|fault| fault.within(self.found.name_of(file).display()))
    }

    /// Runs `work` on each of `files`, several at a time.
    fn about_each<T: Send>(
        &self,
        files: &'a [Object],
        work: impl Fn(&'a Object) -> Outcome<T> + Sync,
    ) -> Outcome<Vec<T>> {
        use rayon::prelude::*;
        let found = self.found;
        let one = |file| work(file).map_err(|fault| fault.within(found.name_of(file).display()));
        forebay_store::thread_pool(THREADS.min(files.len()))?
            .install(|| files.par_iter().with_max_len(1).map(one).collect())
    }

    fn add_file(&mut self, file: &Object, part: i32) -> u32 {
        self.writer.add_object(&self.found.name_of(file), file.size, &file.version, part)
    }

    fn scanner(&self) -> Scanner<'a> {
        let cache = self.cache.filter(|_| self.is_slow && self.fills_cache);
        let hold = cache.and_then(|cache| cache.hold(self.found.files.iter().map(Object::key)));
        Scanner { is_slow: self.is_slow, cache, stop: self.stop, _hold: hold }
    }
}

/// Reads through files to index them. What comes from a slow source is cached on the way, so that
/// the first epoch does not fetch it again.
struct Scanner<'a> {
    is_slow: bool,
    cache: Option<&'a Cache>,
    stop: &'a Stop,
    _hold: Option<forebay_store::Hold>,
}

impl Scanner<'_> {
    fn open(&self, file: &Object) -> Outcome<Box<dyn Scan>> {
        if self.stop.is_set() {
            refuse!("it was interrupted");
        }
        if self.is_slow || file.location.is_remote() {
            return Ok(Box::new(Stream::new(file.clone(), self.stop)));
        }
        let opened = File::open(file.location.path());
        Ok(Box::new(
            opened.map_err(|error| forebay_store::Error::local("read", &file.location, error))?,
        ))
    }
}

/// A whole file as text: UTF-8, or whatever its byte order mark says.
fn read_text<T>(file: &Object, stop: &Stop, parse: impl FnOnce(&str) -> Outcome<T>) -> Outcome<T> {
    if file.size > MAX_TEXT_BYTES {
        refuse!("it has {} bytes; the limit is {MAX_TEXT_BYTES}", file.size);
    }
    let bytes = file.read(0..file.size, stop)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let line = text.lines().position(|line| line.contains('\u{fffd}')).unwrap_or(0) + 1;
        refuse!("line {line} is not UTF-8; save the file as UTF-8");
    }
    parse(&text)
}

/// Orders the image fields of a sample: the photo first, and masks and the like last.
fn image_rank(field: &str) -> u8 {
    const PHOTOS: &[&str] = &["image", "img", "rgb", "photo", "color", "pixel_values"];
    const OTHERS: &[&str] = &["mask", "depth", "seg", "label", "annot", "condition", "normal"];
    let field = field.to_lowercase();
    let stem = field.rsplit_once('.').map_or(&*field, |it| it.0);
    if PHOTOS.contains(&stem) || crate::discover::IMAGES.contains(&&*field) {
        return 0;
    }
    1 + u8::from(OTHERS.iter().any(|word| field.contains(word)))
}

/// Says which of `images`, sorted by rank, was taken, if that was a guess.
fn image_doubt(images: &[impl AsRef<str>]) -> Option<String> {
    let [one, other] = images.first_chunk()?.each_ref().map(AsRef::as_ref);
    (image_rank(one) > 0 && image_rank(one) == image_rank(other))
        .then(|| format!("the field \"image\" is {one:?}, and {other:?} comes as bytes"))
}

/// "X: 3, such as Y", unless there are none.
fn count_and_example(
    what: &str,
    mut examples: impl Iterator<Item = impl std::fmt::Display>,
) -> Option<String> {
    let first = examples.next()?;
    Some(format!("{what}: {}, such as {first}", 1 + examples.count()))
}
