//! Tar shards. Neighbouring members whose names agree up to the first dot are one sample.

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, LargeStringArray};
use forebay_store::{CELL, Object};

use super::json_columns::{self, Columns, Values};
use super::labels::labels;
use super::{Build, Scanner, count_and_example, image_doubt, image_rank};
use crate::discover::{IMAGES, is_junk};
use crate::error::{Outcome, refuse};
use crate::feed::MAX_SAMPLE_BYTES;
use crate::index::{Rows, free_name};
use crate::{Format, Meta};

const MOST_FIELDS: usize = 256;
const LONGEST_LABEL: u64 = 4096;
const LONGEST_JSON: u64 = 1 << 20;
/// Of one member, with its long name and its extended attributes.
const LONGEST_HEADERS: usize = 1 << 20;
const BLOCK: u64 = 512;
/// tar pads an archive to its record size, which is 10 KiB unless it is told otherwise.
const LONGEST_PADDING: u64 = 4 << 20;
/// Members are handed to the cache about this many bytes at a time.
const INSERT_BYTES: usize = 1 << 20;

pub(super) struct Sample {
    key: Box<str>,
    /// Each member's field, as a number of the shard's, its offset and its size.
    pub members: Vec<(usize, u64, u64)>,
    label: Option<Box<str>>,
}

#[derive(Default)]
pub(super) struct Shard {
    fields: Vec<String>,
    pub samples: Vec<Sample>,
    links: Vec<String>,
    pub columns: Columns,
    bad_json: Vec<String>,
}

pub(super) fn build(build: &mut Build) -> Outcome<Meta> {
    let (scanner, files) = (build.scanner(), &build.found.files);
    let shards = build.about_each(files, |file| scan(file, &scanner))?;
    let fields: BTreeSet<&str> =
        shards.iter().flat_map(|it| &it.fields).map(String::as_str).collect();
    check_fields(fields.len(), fields.first().copied())?;
    let (images, doubt) = image_fields(&shards, &fields);

    let texts = shards.iter().flat_map(|it| &it.samples).map(|sample| sample.label.as_deref());
    let numbers = texts.clone().map(|text| text.map(str::parse::<i64>).transpose());
    let column: ArrayRef = match numbers.collect::<Result<Int64Array, _>>() {
        Ok(numbers) => Arc::new(numbers),
        Err(_) => Arc::new(texts.collect::<LargeStringArray>()),
    };
    let (labels, classes) = match fields.contains("cls") {
        true => Some(labels(&column, None, build.classes)?).unzip(),
        false if build.classes.is_some() => {
            refuse!("classes were given, but no sample has a .cls member")
        }
        false => (None, None),
    };

    let own = |name: &&str| {
        if *name == "label" && labels.is_some() { "label_".into() } else { free_name(name) }
    };
    let image = images.first().map(|_| String::from("image"));
    let stored: Vec<_> = image.iter().cloned().chain(fields.iter().map(own)).collect();
    let others = fields.iter().filter(|it| !images.contains(it)).map(own);
    let natural = image.iter().cloned().chain(if labels.is_some() {
        vec!["label".into()]
    } else {
        others.collect()
    });
    let types = json_columns::common_types(shards.iter().map(|it| &it.columns));
    let mut names = Vec::new();
    for mut name in types.iter().map(|it| free_name(it.0)) {
        while name == "label" || stored.contains(&name) || names.contains(&name) {
            name.push('_');
        }
        names.push(name);
    }
    let (mut rows, mut done) = (Rows::new(&stored), 0);
    for (file, shard) in files.iter().zip(&shards) {
        let object = build.add_file(file, 0);
        for sample in &shard.samples {
            let place = |name: &&str| {
                sample.members.iter().find(|it| shard.fields[it.0] == *name).map(|it| (it.1, it.2))
            };
            let image = image.as_ref().map(|_| images.iter().find_map(place));
            rows.push(&sample.key, object, image.into_iter().chain(fields.iter().map(place)));
        }
        let labels =
            labels.as_ref().map(|all| ("label".into(), all.slice(done, shard.samples.len())));
        let mut columns = Vec::from_iter(labels);
        for (name, (key, kind)) in names.iter().zip(&types) {
            let column = json_columns::of_type(&shard.columns, key, kind, shard.samples.len())?;
            columns.push((name.clone(), column));
        }
        build.writer.add_rows(rows.finish(columns))?;
        done += shard.samples.len();
    }
    let links = shards.iter().flat_map(|shard| &shard.links);
    let links =
        count_and_example("links are left out (make it with tar -h --hard-dereference)", links);
    let bad_json = shards.iter().flat_map(|shard| &shard.bad_json);
    let bad_json =
        count_and_example("members are no JSON, or over 1 MiB, and so give no columns", bad_json);
    let torn = shards.iter().flat_map(|shard| {
        let mut seen = HashSet::new();
        shard.samples.iter().map(|sample| &sample.key).filter(move |&key| !seen.insert(key))
    });
    let what = "samples whose members lie apart in their shard, and so count twice (make it with tar --sort=name)";
    Ok(Meta {
        format: Format::WebDataset,
        classes: classes.unwrap_or_default(),
        natural: natural.collect(),
        stored,
        warnings: [count_and_example(what, torn), links, bad_json, doubt]
            .into_iter()
            .flatten()
            .collect(),
        ..Meta::default()
    })
}

fn check_fields(count: usize, example: Option<&str>) -> Outcome<()> {
    if count > MOST_FIELDS {
        let example = example.unwrap_or_default();
        refuse!(
            "it has more than {MOST_FIELDS} fields, such as {example:?}; a member's field is all after the first dot of its name"
        );
    }
    Ok(())
}

/// The fields that `image` stands for. Where samples have several images, it is always the same
/// one, so that a mask never takes the place of a missing photo.
fn image_fields<'a>(
    shards: &[Shard],
    fields: &BTreeSet<&'a str>,
) -> (Vec<&'a str>, Option<String>) {
    let rank = |name: &str| IMAGES.iter().position(|it| name.rsplit('.').next() == Some(it));
    let mut images: Vec<_> = fields.iter().copied().filter(|name| rank(name).is_some()).collect();
    images.sort_by_key(|name| (image_rank(name), name.contains('.'), rank(name)));
    let has_several = |shard: &Shard| {
        shard.samples.iter().any(|it| {
            it.members.iter().filter(|it| images.contains(&&*shard.fields[it.0])).count() > 1
        })
    };
    if images.len() > 1 && shards.iter().any(has_several) {
        return (images[..1].into(), image_doubt(&images));
    }
    (images, None)
}

/// A member's key and field; none for metadata and litter.
fn split(name: &str) -> Option<(&str, String)> {
    let top = name.split('/').next()?;
    let is_litter = |part: &str| !matches!(part, "." | "..") && is_junk(part.as_ref());
    if top.len() >= 4 && top.starts_with("__") && top.ends_with("__")
        || name.split('/').any(is_litter)
    {
        return None;
    }
    let field = name.rsplit('/').next()?.split_once('.')?.1;
    Some((&name[..name.len() - field.len() - 1], field.to_lowercase()))
}

/// The tar crate reads a long name or an extended header into memory, whatever size it claims.
struct HeaderMeter<'a, File> {
    file: File,
    /// Counts from the first that is not padding. None while a member's content is read.
    header_bytes: &'a Cell<Option<usize>>,
}

impl<File: Read> Read for HeaderMeter<'_, File> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read(buffer)?;
        if let Some(count) = self.header_bytes.get()
            && (count > 0 || buffer[..len].iter().any(|&byte| byte != 0))
        {
            self.header_bytes.set(Some(count + len));
            if count + len > LONGEST_HEADERS {
                return Err(io::ErrorKind::InvalidData.into());
            }
        }
        Ok(len)
    }
}

impl<File: Seek> Seek for HeaderMeter<'_, File> {
    fn seek(&mut self, place: SeekFrom) -> io::Result<u64> {
        self.file.seek(place)
    }
}

pub(super) fn scan(file: &Object, scanner: &Scanner) -> Outcome<Shard> {
    let header_bytes = &Cell::new(None);
    let mut archive = tar::Archive::new(HeaderMeter { file: scanner.open(file)?, header_bytes });
    let mut shard = Shard::default();
    let (mut end, mut pending, mut pending_bytes) = (0, Vec::new(), 0);
    let mut values = Values::default();
    let flush = |pending: &mut Vec<(u64, Vec<u8>)>| {
        let pieces: Vec<_> = pending.iter().map(|(offset, bytes)| (*offset, &bytes[..])).collect();
        scanner
            .cache
            .filter(|_| !pieces.is_empty())
            .map(|cache| cache.insert(file.key(), CELL, &pieces));
        pending.clear();
    };
    // Otherwise a zeroed stretch, or the seam of two joined archives, would pass for the end.
    archive.set_ignore_zeros(true);
    let mut entries = archive.entries_with_seek()?;
    loop {
        header_bytes.set(Some(0));
        let Some(entry) = entries.next() else { break };
        if header_bytes.take() > Some(LONGEST_HEADERS) {
            refuse!("the member after byte {end} has over 1 MiB of headers");
        }
        let mut entry = match entry.map_err(Into::into) {
            Err(crate::error::Fault::Bad(_)) if end == 0 => {
                refuse!("it is not a plain tar file; if it is compressed, unpack it")
            }
            Err(crate::error::Fault::Bad(_)) => {
                refuse!("it is damaged or cut short after byte {end}")
            }
            entry => entry?,
        };
        let (offset, size) = (entry.raw_file_position(), entry.size());
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if entry.header().entry_type().is_gnu_sparse() {
            refuse!("its member {name} is sparse; make the shard without tar --sparse");
        }
        end = offset.saturating_add(size);
        if end > file.size {
            break;
        }
        let kind = entry.header().entry_type();
        if (kind.is_hard_link() || kind.is_symlink()) && split(&name).is_some() {
            shard.links.push(name.clone());
        }
        let Some((key, field)) = split(&name).filter(|_| kind.is_file()) else {
            continue;
        };
        let is_label = field == "cls" && size <= LONGEST_LABEL;
        let is_json = field == "json" && size <= LONGEST_JSON;
        shard.bad_json.extend((field == "json" && !is_json).then(|| name.clone()));
        let sample = shard.add(key, field, offset, size)?;
        if is_label || is_json || scanner.cache.is_some() && size <= MAX_SAMPLE_BYTES {
            let mut bytes = vec![0; size as usize];
            entry.read_exact(&mut bytes)?;
            if is_label {
                sample.label = Some(String::from_utf8_lossy(&bytes).trim().into());
            }
            if is_json && !values.add(shard.samples.len() - 1, &bytes) {
                shard.bad_json.push(name);
            }
            pending.push((offset, bytes));
            pending_bytes += (size + BLOCK) as usize;
        }
        if pending_bytes >= INSERT_BYTES {
            flush(&mut pending);
            pending_bytes = 0;
        }
    }
    flush(&mut pending);
    shard.columns = values.finish(shard.samples.len());
    // A whole archive ends in empty blocks. Without them, any number of samples may be lost.
    if file.size.saturating_sub(end) < BLOCK {
        refuse!("it is cut short, after {} samples", shard.samples.len());
    } else if file.size - end > LONGEST_PADDING {
        refuse!("it is all zeros after byte {end}, as an unfinished download is");
    }
    Ok(shard)
}

impl Shard {
    fn add(&mut self, key: &str, field: String, offset: u64, size: u64) -> Outcome<&mut Sample> {
        let number =
            self.fields.iter().position(|known| *known == field).unwrap_or(self.fields.len());
        if self.samples.last().is_none_or(|last| *last.key != *key) {
            self.samples.push(Sample {
                key: key.into(),
                members: Vec::with_capacity(2),
                label: None,
            });
        }
        let sample = self.samples.last_mut().expect("there is one by now");
        if sample.members.iter().any(|member| member.0 == number) {
            refuse!("it has {key}.{field} twice");
        }
        sample.members.push((number, offset, size));
        if number == self.fields.len() {
            check_fields(number + 1, Some(&field))?;
            self.fields.push(field);
        }
        Ok(sample)
    }
}
