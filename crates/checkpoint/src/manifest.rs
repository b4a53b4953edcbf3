//! What is written about a save: the same record serves as manifest, as receipt and in memory.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

const FORMAT: &str = "forebay-checkpoint";
const VERSION: u32 = 1;

/// Names a save, and orders it among all others of its location.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct SaveId {
    /// Which job made it.
    pub generation: u32,
    /// How many saves that job had begun by then.
    pub sequence: u64,
    /// The job's own random number, which tells it from one that had the location before it was
    /// deleted.
    pub token: u32,
}

/// Named files under a tag.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
pub struct Save {
    /// Which save it is.
    pub id: SaveId,
    /// The step, or the name that a framework gave it.
    pub tag: String,
    /// How many ranks made it.
    pub ranks: usize,
    /// When it was begun, in seconds since 1970.
    pub time: u64,
    /// What `keep_best` goes by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metric: Option<f64>,
    /// Whatever a front wants to find again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub notes: BTreeMap<String, String>,
    /// Whether the file `latest` is to name it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sets_latest: bool,
    /// Whether its files lie under their plain names.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_published: bool,
    /// Plain files of the save that it replaces, which go when it is published.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stale: Vec<String>,
    /// By rank. A receipt has only its own.
    pub parts: Vec<Part>,
}

/// What one rank has saved.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
pub struct Part {
    /// Whose it is.
    pub rank: usize,
    /// Equal for ranks that saved the same state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// It may have none.
    pub files: Vec<File>,
}

/// A saved file.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
pub struct File {
    /// A relative path.
    pub name: String,
    /// Its bytes.
    pub size: u64,
    /// Of all its bytes.
    pub crc32: u32,
}

#[derive(Deserialize, Serialize)]
struct Envelope<'a> {
    format: &'a str,
    version: u32,
    /// Of the text of `save`.
    crc32: u32,
    #[serde(borrow)]
    save: &'a RawValue,
}

/// Why a file is no manifest.
#[derive(Debug, PartialEq)]
pub(crate) enum Unreadable {
    Malformed,
    /// Of this version of the format.
    TooNew(u32),
}

impl Save {
    /// The files of all ranks.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.parts.iter().flat_map(|part| &part.files)
    }

    pub(crate) fn encode(&self) -> Bytes {
        let save = serde_json::value::to_raw_value(self).expect("every key is text");
        let crc32 = crc32fast::hash(save.get().as_bytes());
        let envelope = Envelope { format: FORMAT, version: VERSION, crc32, save: &save };
        (serde_json::to_string(&envelope).expect("every key is text") + "\n").into()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let envelope = serde_json::from_slice::<Envelope>(bytes).ok();
        let envelope = envelope.filter(|it| it.format == FORMAT).ok_or(Unreadable::Malformed)?;
        if envelope.version > VERSION {
            return Err(Unreadable::TooNew(envelope.version));
        }
        let text = envelope.save.get();
        let is_whole = |save: &Self| {
            let mut names = save.files().map(|file| &file.name).chain(&save.stale);
            crc32fast::hash(text.as_bytes()) == envelope.crc32 && names.all(|it| is_inside(it))
        };
        serde_json::from_str(text).ok().filter(is_whole).ok_or(Unreadable::Malformed)
    }
}

/// Whether a name is a relative path that stays below its folder, and that any store can hold.
pub fn is_inside(name: &str) -> bool {
    let is_plain = |part: &str| !matches!(part, "" | "." | "..") && part.trim() == part;
    name.split('/').all(is_plain) && !name.contains(char::is_control)
}

impl SaveId {
    /// The inverse of its display.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('-');
        let (generation, sequence) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let token = u32::from_str_radix(fields.next()?, 16).ok()?;
        Some(Self { generation, sequence, token }).filter(|id| id.to_string() == text)
    }
}

impl fmt::Display for SaveId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:04}-{:06}-{:08x}", self.generation, self.sequence, self.token)
    }
}
