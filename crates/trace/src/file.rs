//! One life of one file, as a trace holds it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a file is for.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// Written once, and kept.
    Dataset,
    /// Written once, and can be made again.
    Cache,
    /// Large, and replaced as the job goes on.
    Checkpoint,
    /// Small, and synced or rewritten.
    Metadata,
    /// Grows at its end.
    Log,
    /// Gone within a minute, or in memory.
    Scratch,
}

impl Class {
    pub(crate) const ALL: [Self; 6] =
        [Self::Dataset, Self::Cache, Self::Checkpoint, Self::Metadata, Self::Log, Self::Scratch];
}

/// What holds a file's bytes.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum Medium {
    /// Any file system that outlasts a reboot.
    #[default]
    Disk,
    /// tmpfs, memfd and their like.
    Memory,
}

/// How a life has ended.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum End {
    /// Its last name was removed, or it never had one.
    Deleted,
    /// It was emptied, or another file was renamed to its name.
    Overwritten,
    /// Something outside the trace has removed or moved it; its size and death are the last known.
    Lost,
}

/// Times are seconds from the start of the job.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct File {
    /// Its last name.
    pub path: String,
    /// Its bytes when it died, or when the job ended.
    pub size: u64,
    /// When it was made or emptied, or first opened for writing if it was there before.
    pub born: f64,
    /// When its bytes were freed.
    pub died: Option<f64>,
    /// How that came about.
    pub end: Option<End>,
    /// Only a [`Classifier`](crate::Classifier) sets it.
    pub class: Option<Class>,
    /// Where it lies.
    #[serde(default)]
    pub medium: Medium,
    /// The process that made it.
    #[serde(default)]
    pub pid: u32,
    /// That process's name.
    #[serde(default)]
    pub process: String,
    /// The phase of its birth.
    #[serde(default)]
    pub phase: String,
    /// Calls of `fsync` and `fdatasync`.
    #[serde(default)]
    pub syncs: u64,
    /// When it was last written.
    pub modified: Option<f64>,
    /// The bytes of all writes to it, if they were counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written: Option<u64>,
    /// The bytes that are no holes, if that is less than its size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated: Option<u64>,
    /// Its size when the job found it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size_before: Option<u64>,
    /// Its first name, if that was another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub born_as: Option<String>,
    /// Since when it has lived on without a name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unlinked: Option<f64>,
    /// The write-lifetime hint that it was given, from 2 (short) to 5 (extreme).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<u8>,
    /// Whether it was opened with `O_APPEND`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub appended: bool,
    /// Whether it was opened with `O_SYNC` or `O_DSYNC`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub synchronous: bool,
}

impl File {
    /// The room that the job has filled in it.
    pub(crate) fn bytes(&self) -> u64 {
        let grown = self.size.saturating_sub(self.size_before.unwrap_or(0));
        grown.min(self.allocated.unwrap_or(u64::MAX))
    }

    /// What was written to it, at least: stores through a mapping are never counted.
    pub(crate) fn traffic(&self) -> u64 {
        self.bytes().max(self.written.unwrap_or(0))
    }

    pub(crate) fn lifetime(&self) -> Option<f64> {
        self.died.map(|died| died - self.born)
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Medium {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
