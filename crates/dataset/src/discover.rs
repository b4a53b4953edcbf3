//! Finds out which files a source stands for, and which format they have.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use forebay_store::{Key, KeyHasher, Kind, Listing, Location, Object, Stop, Wanted, expand};

use crate::Format;
use crate::error::{Outcome, refuse};

/// The index of a pack, which lies beside its shards.
pub const PACK_INDEX: &str = "index.parquet";
/// Starts the name of each of a pack's shards.
pub const SHARD_PREFIX: &str = "pack-";
/// Lies in a pack from before its first shard until after its index.
pub const UNFINISHED_PACK: &str = "unfinished-pack.json";

pub(crate) const IMAGES: &[&str] = &[
    "jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "ppm", "pgm", "pbm",
    "pnm",
];

/// Images that we cannot decode. Leaving them out deserves a warning, unlike notes and labels.
pub(crate) const OTHER_IMAGES: &[&str] =
    &["avif", "heic", "heif", "jxl", "jp2", "dng", "cr2", "cr3", "nef", "arw", "exr", "dcm", "psd"];

const FILES: [(&[&str], Format); 7] = [
    (&["tar"], Format::WebDataset),
    (&["parquet", "pq"], Format::Parquet),
    (&["npy"], Format::Npy),
    (&["bin"], Format::Cifar10),
    (&["csv", "tsv"], Format::Csv),
    (&["jsonl", "ndjson"], Format::Jsonl),
    (&["json"], Format::Coco),
];
const COMPRESSED: &[&str] = &["gz", "tgz", "bz2", "xz", "zst", "zip", "npz", "7z"];

/// What systems and tools leave behind, besides every name that starts with a dot.
const JUNK: &[&str] = &[
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
];

pub(crate) const SPLITS: &[&str] =
    &["train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"];

pub(crate) fn has_extension(name: impl AsRef<OsStr>, extensions: &[&str]) -> bool {
    let extension = Path::new(&name).extension().unwrap_or_default();
    extensions.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

pub(crate) fn is_junk(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || JUNK.iter().any(|junk| name == *junk)
}

fn format_of(name: &OsStr) -> Option<Format> {
    FILES.iter().find(|it| has_extension(name, it.0)).map(|it| it.1)
}

pub(crate) struct Found {
    pub format: Format,
    /// The first source, or a folder above it.
    pub root: Location,
    /// Whether the user said that the files which a manifest names start from the root.
    pub is_root_given: bool,
    pub files: Vec<Object>,
    /// Further files that the format reads.
    pub annotations: Vec<Object>,
    /// For an image folder.
    pub listing: Option<Listing>,
    pub warnings: Vec<String>,
}

impl Found {
    fn new(format: Format, root: Location, files: Vec<Object>) -> Self {
        let (annotations, warnings) = Default::default();
        Self { format, root, is_root_given: false, files, annotations, listing: None, warnings }
    }

    pub fn signature(&self) -> Key {
        let keys: Vec<_> = self.files.iter().chain(&self.annotations).map(Object::key).collect();
        KeyHasher::of((
            self.format,
            keys,
            self.listing.as_ref().map(|it| &it.folders),
            &self.warnings,
        ))
    }

    /// What the index calls a file.
    pub fn name_of(&self, file: &Object) -> std::ffi::OsString {
        file.location.below(&self.root).map_or_else(|| file.location.to_string().into(), Into::into)
    }
}

pub(crate) fn discover(
    sources: &[Location],
    annotations: &[Location],
    format: Option<Format>,
    stop: &Stop,
) -> Outcome<Found> {
    let annotations = all_files(annotations, stop)?;
    let described = annotations.first().map(|it| format.or(format_of(it.location.name())));
    match (described, sources) {
        (None | Some(Some(Format::Npy)), _) => {}
        (
            Some(Some(format @ (Format::Coco | Format::Csv | Format::Jsonl | Format::Parquet))),
            [images],
        ) => {
            return Ok(Found {
                is_root_given: true,
                ..Found::new(format, images.clone(), annotations)
            });
        }
        _ => refuse!(
            "annotations are COCO's JSON or a manifest for one folder of images, or .npy labels"
        ),
    }
    if format == Some(Format::Tokens) {
        return of_tokens(sources, stop);
    }
    let files = match sources {
        [one] => files_at(one, stop)?,
        many => Some(all_files(many, stop)?),
    };
    let mut found = match files {
        Some(files) => of_files(&sources[0], files, format)?,
        None => of_folder(&sources[0], format, stop)?,
    };
    let first_shard = found
        .files
        .first()
        .filter(|it| it.location.name().as_encoded_bytes().starts_with(SHARD_PREFIX.as_bytes()));
    // Where the marker may not be asked for, it is no pack of ours.
    if let Some(Ok(Some(marker))) =
        first_shard.map(|it| it.location.parent().join(UNFINISHED_PACK).stat(stop))
    {
        return unfinished(&marker);
    }
    if !annotations.is_empty() && found.format != Format::Npy {
        refuse!(".npy labels go with .npy arrays, but its format is {}", found.format.name());
    }
    found.annotations.extend(annotations);
    Ok(found)
}

/// Megatron names a pair of files by what comes before `.bin` and `.idx`.
fn of_tokens(sources: &[Location], stop: &Stop) -> Outcome<Found> {
    let beside = |file: &Location, name: &OsStr, extension| {
        file.parent().join(Path::new(name).with_added_extension(extension))
    };
    let stem = |file: &Location| file.path().file_stem().unwrap_or_default().to_owned();
    let (mut files, mut folder) = (Vec::new(), None);
    for source in sources {
        let is_index = has_extension(source.name(), &["idx"]);
        let source = &if is_index { beside(source, &stem(source), "bin") } else { source.clone() };
        let paired = || beside(source, source.name(), "bin").stat(stop).ok().flatten();
        files.extend(match files_at(source, stop)?.or_else(|| Some(vec![paired()?])) {
            Some(named) => named,
            None => {
                folder = folder.or(files.is_empty().then(|| source.clone()));
                of_folder(source, Some(Format::Tokens), stop)?.files
            }
        });
    }
    files.retain(|it| !has_extension(it.location.name(), &["idx"]));
    if files.is_empty() {
        refuse!("it has only .idx files, which hold no tokens");
    }
    let paired =
        files.iter().map(|it| &it.location).filter(|it| has_extension(it.name(), &["bin"]));
    let indexes: Vec<_> = paired.map(|it| beside(it, &stem(it), "idx")).collect();
    let found = Location::stat_all(&indexes, stop)?.into_iter().zip(indexes);
    let annotations = found
        .filter_map(|(it, location)| it.map(|(size, version)| Object { location, size, version }));
    let found = of_files(&sources[0], files, Some(Format::Tokens))?;
    Ok(Found { annotations: annotations.collect(), root: folder.unwrap_or(found.root), ..found })
}

fn unfinished(marker: &Object) -> Outcome<Found> {
    refuse!(
        "{} is an unfinished pack; run the same `forebay pack` again to finish it",
        marker.location.parent()
    )
}

/// None if it is not a file or a pattern, and so may be a folder.
fn files_at(source: &Location, stop: &Stop) -> Outcome<Option<Vec<Object>>> {
    if let Some(files) = expand(source, stop)? {
        return Ok(Some(files));
    }
    match source.stat(stop) {
        // Asking for a file that is not there can be forbidden where listing is not.
        Err(error) if error.kind == Kind::Denied && source.path().extension().is_none() => Ok(None),
        file => Ok(file?.map(|file| vec![file])),
    }
}

fn all_files(sources: &[Location], stop: &Stop) -> Outcome<Vec<Object>> {
    let mut files = Vec::new();
    for source in sources {
        files.extend(
            expand(source, stop)?.map_or_else(|| source.open(stop).map(|it| vec![it]), Ok)?,
        );
    }
    Ok(files)
}

fn of_files(source: &Location, files: Vec<Object>, format: Option<Format>) -> Outcome<Found> {
    let name = files[0].location.name();
    let format = match format.or(format_of(name)) {
        _ if has_extension(name, COMPRESSED) => {
            refuse!(
                "{} is compressed, so it cannot be read in place; unpack it first",
                name.display()
            )
        }
        Some(Format::Folder) => {
            refuse!("it is a file; name the folder that holds the class folders")
        }
        None if has_extension(name, IMAGES) => {
            refuse!("it is a file; name the folder that holds the class folders")
        }
        Some(format) => format,
        None if has_extension(name, &["txt"]) => Format::Csv,
        // A saved index may have any name.
        None => Format::Parquet,
    };
    let mut root = source.parent();
    while files[0].location.below(&root).is_none() {
        root = root.parent();
    }
    Ok(Found::new(format, root, files))
}

fn of_folder(root: &Location, format: Option<Format>, stop: &Stop) -> Outcome<Found> {
    let is_wanted = |name: &OsStr| {
        [IMAGES, OTHER_IMAGES, COMPRESSED].iter().any(|known| has_extension(name, known))
            || format_of(name).is_some()
            || name == "batches.meta.txt"
    };
    let wanted = Wanted { entry: &|name| !is_junk(name), file: &is_wanted, depth: usize::MAX };
    let listing = match root.list(wanted, stop) {
        Ok(listing) => listing,
        // A web server cannot list, yet can serve a pack.
        Err(error) => match root
            .join(PACK_INDEX)
            .stat(stop)
            .ok()
            .flatten()
            .filter(|_| error.kind != Kind::Unavailable)
        {
            Some(index) => return Ok(Found::new(Format::Pack, root.clone(), vec![index])),
            None => return Err(error.into()),
        },
    };
    let (images, others): (Vec<_>, Vec<_>) =
        listing.files().partition(|it| has_extension(&it.1.name, IMAGES));
    let named =
        |name: &str| others.iter().find(|it| it.1.name == name).map(|&it| listing.object(it));
    if let Some(marker) = named(UNFINISHED_PACK) {
        return unfinished(&marker);
    }
    let at_top = named(PACK_INDEX).filter(|it| it.location.parent().path() == root.path());
    let is_pack = format == Some(Format::Pack) || format.is_none() && images.is_empty();
    match at_top {
        Some(index) if is_pack => return Ok(Found::new(Format::Pack, root.clone(), vec![index])),
        _ if format == Some(Format::Pack) => refuse!("it has no {PACK_INDEX}, so it is no pack"),
        _ => {}
    }

    let of_format = |format| {
        let is_cifar = |name: &OsStr| name.to_string_lossy().starts_with("data_batch");
        let is_it = move |name: &OsStr| match format {
            Format::Tokens => has_extension(name, &["bin", "npy"]),
            _ => format_of(name) == Some(format) && (format != Format::Cifar10 || is_cifar(name)),
        };
        others.iter().copied().filter(move |it| is_it(&it.1.name))
    };
    let containers = [Format::WebDataset, Format::Parquet, Format::Npy, Format::Cifar10];
    let largest =
        containers.into_iter().max_by_key(|&it| of_format(it).map(|it| it.1.size).sum::<u64>());
    let largest = largest.expect("there are four");
    // Shards often lie beside a few pictures, and images beside the archive that they came in.
    let count = of_format(largest).count();
    let chosen =
        format.unwrap_or(if count > 0 && images.len() <= count { largest } else { Format::Folder });
    let mut found =
        Found::new(chosen, root.clone(), of_format(chosen).map(|it| listing.object(it)).collect());
    if format.is_none() && count > 0 && !images.is_empty() {
        let [ours, other] =
            if chosen == largest { [largest, Format::Folder] } else { [Format::Folder, largest] };
        let (ours, other) = (ours.name(), other.name());
        found.warnings.push(format!(
            "its format is taken to be {ours:?}, but could be {other:?}; pass format="
        ));
    }
    if chosen == Format::Folder {
        let describes =
            |(folder, file): &&(&forebay_store::Folder, &forebay_store::File)| match format_of(
                &file.name,
            ) {
                Some(Format::Coco) => {
                    folder.path.ends_with("annotations")
                        || has_extension(Path::new(&file.name).with_extension(""), &["coco"])
                }
                Some(Format::Csv | Format::Jsonl) => {
                    Path::new(&file.name).with_extension("") == Path::new("metadata")
                }
                _ => false,
            };
        let unread = others
            .iter()
            .find(describes)
            .filter(|_| format.is_none())
            .map(|it| it.0.path.join(&it.1.name));
        found.warnings.extend(
            unread.map(|it| format!("{} is not read; open that file to use it", it.display())),
        );
        if let (true, Some(other)) =
            (images.is_empty(), others.iter().find(|it| !has_extension(&it.1.name, OTHER_IMAGES)))
        {
            let advice = if has_extension(&other.1.name, COMPRESSED) { "unpack" } else { "name" };
            refuse!(
                "it holds no images or shards; {advice} the file that you mean, such as {}",
                other.0.path.join(&other.1.name).display()
            );
        }
        return Ok(Found { listing: Some(listing), ..found });
    }
    if found.files.is_empty() {
        refuse!("it holds no file of the format {:?}", chosen.name());
    }
    refuse_mixed_splits(&found)?;
    found.annotations.extend(named("batches.meta.txt").filter(|_| chosen == Format::Cifar10));
    Ok(found)
}

/// Training on the test set must not be one forgotten word away.
fn refuse_mixed_splits(found: &Found) -> Outcome<()> {
    let split = |file| {
        let name = found.name_of(file).to_string_lossy().to_lowercase();
        let mut words = name.rsplit(|it: char| !it.is_alphabetic());
        words.find_map(|word| SPLITS.iter().copied().find(|&split| split == word))
    };
    let splits: BTreeSet<_> = found.files.iter().filter_map(split).collect();
    if splits.len() > 1 {
        let first =
            found.name_of(found.files.iter().find(|it| split(it).is_some()).expect("some have"));
        let splits = Vec::from_iter(splits).join(", ");
        refuse!(
            "it holds several splits ({splits}); name the files of one, such as {}, with * or braces for several",
            first.display()
        );
    }
    Ok(())
}
