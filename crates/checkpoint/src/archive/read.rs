//! Reads records straight to where they are wanted, and checks them on the way.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use forebay_store::{Object, Stop};
use forebay_tiers::{Advice, Mapping, in_parallel};

use super::{PICKLE, Record, directory};
use crate::copy::{Piece, Sum, threads_for};
use crate::error::{Error, Local, Result};

/// What one request fetches at most, and the largest gap that is fetched rather than skipped.
const SPAN: usize = 8 << 20;
const GAP: usize = 256 << 10;
const PARALLEL_REQUESTS: usize = 16;

/// The bytes of a file.
#[derive(Clone)]
pub(crate) enum Source {
    /// Mapped, or in memory.
    Local(Bytes),
    /// Fetched as they are needed.
    Remote(Object),
}

/// A file of a save, which is usually an archive.
#[derive(Clone)]
pub struct Archive {
    /// What messages call it.
    pub url: String,
    source: Source,
    /// Of the whole file, if a manifest vouches for it.
    crc: Option<u32>,
    /// Empty unless it is a zip file of uncompressed records.
    pub(super) records: HashMap<String, Record>,
    threads: usize,
}

impl Source {
    /// Its bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::Local(bytes) => bytes.len(),
            Self::Remote(object) => object.size as usize,
        }
    }
}

impl Archive {
    /// Reads the directory. `threads` are for work on memory.
    pub(crate) fn open(
        url: String,
        source: Source,
        crc: Option<u32>,
        threads: usize,
        stop: &Stop,
    ) -> Result<Self> {
        let mut this = Self { url, source, crc, records: HashMap::new(), threads };
        let size = this.source.size();
        let tail = this.range(size.saturating_sub(directory::TAIL)..size, stop)?;
        // Another writer's records can only be found through their own headers.
        let file = if directory::is_ours(&tail) { None } else { Some(this.whole(stop)?) };
        if let Some(place) = directory::locate(&tail, size) {
            let (start, bytes) = (place.start, this.range(place, stop)?);
            this.records = directory::records(&bytes, start, file.as_deref()).unwrap_or_default();
        }
        Ok(this)
    }

    /// Whether it is read over the network.
    pub fn is_remote(&self) -> bool {
        matches!(self.source, Source::Remote(_))
    }

    /// The bytes of the whole file.
    pub fn size(&self) -> usize {
        self.source.size()
    }

    /// The bytes of a record; none if there is no such record.
    pub fn size_of(&self, name: &str) -> Option<usize> {
        self.records.get(name).map(|record| record.len)
    }

    /// The whole file, which from now on is read from memory if it was remote.
    pub fn whole(&mut self, stop: &Stop) -> Result<Bytes> {
        if let Source::Local(bytes) = &self.source {
            return Ok(bytes.clone());
        }
        let mut copy = Mapping::anonymous(self.source.size()).at("read", self.url.as_ref())?;
        self.pass_over_file(Some(&mut copy), stop)?;
        let bytes = Bytes::from_owner(copy);
        self.source = Source::Local(bytes.clone());
        Ok(bytes)
    }

    /// Reads it all, and compares it with its manifest, or else with its own checksums.
    pub fn verify(&self, stop: &Stop) -> Result<()> {
        if self.crc.is_some() {
            return self.pass_over_file(None, stop);
        }
        let head = self.range(0..self.source.size().min(4), stop)?;
        if self.records.is_empty() && (head.is_empty() || head.starts_with(b"PK")) {
            return Err(self.damaged("it is cut short, compressed, or has no valid directory"));
        }
        self.read(self.records.keys().map(|name| (&**name, None)).collect(), stop)
    }

    /// One record's bytes.
    pub fn record(&self, name: &str, stop: &Stop) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size_of(name).unwrap_or(0)];
        self.read(vec![(name, Some(&mut bytes))], stop).map(|()| bytes)
    }

    /// Checks these records, and copies those that have a target, which must be of their size.
    pub fn read(&self, wanted: Vec<(&str, Option<&mut [u8]>)>, stop: &Stop) -> Result<()> {
        let (mut records, mut pieces) = (Vec::new(), Vec::new());
        for (name, to) in wanted {
            let fits = |it: &&Record| to.as_ref().is_none_or(|to| to.len() == it.len);
            let missing = || self.damaged(&format!("its record {name} is missing or cut short"));
            let record = self.records.get(name).filter(fits).ok_or_else(missing)?;
            pieces.push((record.start, Piece::whole(records.len(), record.len, to)));
            records.push((name, record.crc));
        }
        let sums = self.pass(pieces, stop)?;
        // torch.save can be told to leave every checksum zero.
        let is_checked = self.records.get(PICKLE).is_none_or(|record| record.crc != 0);
        match records.iter().zip(sums).find(|((_, crc), sum)| is_checked && *crc != sum.crc) {
            Some(((name, _), _)) => Err(self.damaged(&format!("{name} fails its checksum"))),
            None => Ok(()),
        }
    }

    /// The error that says so.
    pub fn damaged(&self, cause: &str) -> Error {
        Error::Damaged(format!("{} is damaged: {cause}", self.url))
    }

    fn pass_over_file(&self, to: Option<&mut [u8]>, stop: &Stop) -> Result<()> {
        let sums = self.pass(vec![(0, Piece::whole(0, self.source.size(), to))], stop)?;
        match self.crc {
            Some(crc) if crc != sums[0].crc => Err(self.damaged("it fails its checksum")),
            _ => Ok(()),
        }
    }

    /// Takes in whole records, each given with its start.
    fn pass(&self, mut records: Vec<(usize, Piece)>, stop: &Stop) -> Result<Vec<Sum>> {
        let mut sums = vec![Sum::default(); records.len()];
        let threads = match self.source {
            Source::Local(_) => threads_for(records.iter().map(|it| it.1.len).sum(), self.threads),
            Source::Remote(_) => PARALLEL_REQUESTS,
        };
        records.sort_unstable_by_key(|(start, _)| *start);
        let mut spans: Vec<(Range<usize>, Vec<_>)> = Vec::new();
        for (start, record) in records {
            for piece in record.split() {
                let (start, end) = (start + piece.offset, start + piece.offset + piece.len);
                match spans.last_mut() {
                    Some((span, pieces)) if start <= span.end + GAP && end - span.start <= SPAN => {
                        span.end = span.end.max(end);
                        pieces.push((start, piece));
                    }
                    _ => spans.push((start..end, vec![(start, piece)])),
                }
            }
        }
        let taken = in_parallel(spans, threads, |(span, pieces)| {
            let bytes = self.range(span.clone(), stop)?;
            let take = |(start, piece): (usize, Piece)| {
                let from = &bytes[start - span.start..][..piece.len];
                (piece.record, piece.take_from(from, false))
            };
            Ok::<Vec<_>, Error>(pieces.into_iter().map(take).collect())
        })?;
        taken.into_iter().flatten().for_each(|(record, sum)| sums[record].add(sum));
        Ok(sums)
    }

    fn range(&self, range: Range<usize>, stop: &Stop) -> Result<Bytes> {
        match &self.source {
            Source::Local(_) if stop.is_set() => Err(Error::Failed("it was interrupted".into())),
            Source::Local(bytes) => {
                let part = bytes.slice(range);
                Advice::PopulateRead.apply(&part).at("read", self.url.as_ref()).map(|_| part)
            }
            Source::Remote(object) => {
                use forebay_store::Kind::{Changed, NotFound};
                object.read(range.start as u64..range.end as u64, stop).map_err(|it| {
                    match it.kind {
                        Changed | NotFound => Error::Gone(format!("{} has just changed", self.url)),
                        _ => it.into(),
                    }
                })
            }
        }
    }
}
