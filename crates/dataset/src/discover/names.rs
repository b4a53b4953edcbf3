//! What the name of a file says about it.

use std::ffi::OsStr;
use std::path::Path;

use crate::Format;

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
pub(super) const COMPRESSED: &[&str] = &["gz", "tgz", "bz2", "xz", "zst", "zip", "npz", "7z"];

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

pub(super) fn format_of(name: &OsStr) -> Option<Format> {
    FILES.iter().find(|it| has_extension(name, it.0)).map(|it| it.1)
}
