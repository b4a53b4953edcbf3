//! The JSON document of a trace. It is read and written as a stream.

use std::fmt;
use std::fs;
use std::io::{self, BufReader, Write};
use std::path::PathBuf;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use crate::{File, Files};

pub(crate) const VERSION: u32 = 1;

/// What a trace says beside its files.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Job {
    /// Of the document's format.
    pub version: u32,
    /// Without its arguments, which may hold secrets.
    pub program: String,
    /// Seconds until the last process ended.
    pub duration: f64,
    /// As a shell would report it.
    pub exit_code: u8,
    /// Whether every write was counted.
    pub exact: bool,
    /// In the order in which they began.
    pub phases: Vec<Phase>,
    /// What the tracer could not see.
    pub unseen: Vec<String>,
}

/// Lasts until the next one begins.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Phase {
    /// As the job has marked it.
    pub name: String,
    /// Seconds from the start.
    pub start: f64,
}

/// Writes a document with one file on each line.
pub(crate) struct Writer<W> {
    out: W,
    separator: &'static str,
}

impl<W: Write> Writer<W> {
    pub fn begin(mut out: W, job: &Job) -> io::Result<Self> {
        let head = serde_json::to_vec(job)?;
        out.write_all(&head[..head.len() - 1])?;
        out.write_all(b",\n\"files\":[").map(|()| Self { out, separator: "\n" })
    }

    pub fn add(&mut self, file: &File) -> io::Result<()> {
        self.out.write_all(std::mem::replace(&mut self.separator, ",\n").as_bytes())?;
        Ok(serde_json::to_writer(&mut self.out, file)?)
    }

    /// The fields of `summary` become the document's own.
    pub fn finish(mut self, summary: &impl Serialize) -> io::Result<()> {
        writeln!(self.out, "\n],\n{}", &serde_json::to_string(summary)?[1..])?;
        self.out.flush()
    }
}

/// A stored trace.
pub struct Document {
    path: PathBuf,
    job: Job,
}

impl Document {
    /// Reads all but its files.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let job: Job = serde_json::from_reader(BufReader::new(fs::File::open(&path)?))
            .map_err(|error| io::Error::other(format!("it is no whole trace in JSON: {error}")))?;
        let cause = match job.version {
            VERSION if job.duration > 0.0 => return Ok(Self { path, job }),
            VERSION => "it has no duration".into(),
            0 => "it has no version, so `forebay trace --json` has not written it".into(),
            other => format!("it has version {other}, and this release reads version {VERSION}"),
        };
        Err(io::Error::other(cause))
    }
}

impl Files for Document {
    fn job(&self) -> &Job {
        &self.job
    }

    fn for_each(&self, visit: &mut dyn FnMut(File) -> io::Result<()>) -> io::Result<()> {
        let reader = BufReader::new(fs::File::open(&self.path)?);
        let each = Each { visit, duration: self.job.duration };
        Ok(each.deserialize(&mut serde_json::Deserializer::from_reader(reader))?)
    }
}

/// Visits the document, and then its list of files.
struct Each<'a> {
    visit: &'a mut dyn FnMut(File) -> io::Result<()>,
    duration: f64,
}

impl<'de> DeserializeSeed<'de> for Each<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Each<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of files")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut each = Some(self);
        while let Some(key) = map.next_key::<String>()? {
            match each.take_if(|_| key == "files") {
                Some(each) => map.next_value_seed(each)?,
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        each.map_or(Ok(()), |_| Err(de::Error::missing_field("files")))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut files: A) -> Result<(), A::Error> {
        let mut last_birth = 0.0;
        while let Some(file) = files.next_element::<File>()? {
            let times = [last_birth, file.born, file.died.unwrap_or(self.duration), self.duration];
            if !times.is_sorted() {
                return Err(de::Error::custom(format_args!(
                    "{} is born before the file above it, or does not live within the job",
                    file.path
                )));
            }
            last_birth = file.born;
            (self.visit)(file).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}
