//! Finds out which files a source stands for, and which format they have.

mod folder;
mod names;
mod tokens;

use folder::of_folder;
use forebay_store::{Key, KeyHasher, Kind, Listing, Location, Object, Stop, expand};
use names::{COMPRESSED, format_of};
pub(crate) use names::{IMAGES, OTHER_IMAGES, SPLITS, has_extension, is_junk};
pub use names::{PACK_INDEX, SHARD_PREFIX, UNFINISHED_PACK};
use tokens::of_tokens;

use crate::Format;
use crate::error::{Outcome, refuse};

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
        known if known.map_or(has_extension(name, IMAGES), |it| it == Format::Folder) => {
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
