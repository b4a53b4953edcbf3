//! Takes one sample from its file to its places in a batch.

mod image;
mod tokens;

use forebay_dataset::{Dataset, Feed, ReadError, SampleReader};
use forebay_image::{DecodeScratch, RenderScratch};
use forebay_order::Dealt;

use crate::assembly::{Assembly, Contents, Loaded};
use crate::plan::Plan;
use crate::stats::{Stats, Stopwatch};
use crate::{BadSample, Error, Origin, Sources};

/// One thread's memory and counts.
pub(crate) struct Workbench {
    /// One for each source.
    readers: Vec<SampleReader>,
    decode: DecodeScratch,
    ids: Vec<i64>,
    pub tools: Tools,
}

/// The part of it that is used while a decoded image is borrowed.
pub(crate) struct Tools {
    render: RenderScratch,
    pub stats: Stats,
    pub stopwatch: Stopwatch,
}

impl Workbench {
    pub fn new(sources: &Sources) -> Self {
        let (decode, ids, render, stats) = Default::default();
        let readers = sources.datasets().iter().map(Dataset::reader).collect();
        Self { readers, decode, ids, tools: Tools { render, stats, stopwatch: Stopwatch::start() } }
    }
}

/// One attempt to fill a position.
pub(crate) struct Task<'a> {
    pub plan: &'a Plan,
    pub dataset: &'a Dataset,
    pub feed: &'a Feed,
    pub dealt: Dealt,
    pub origin: Origin,
    /// Its slot, unless it is a substitute.
    pub turn: Option<usize>,
    pub assembly: &'a Assembly,
    pub place: usize,
}

impl Task<'_> {
    pub fn load(&self, workbench: &mut Workbench) -> Result<Loaded, Error> {
        let (wanted, mut tracked) = (&self.plan.job.options.wanted, None);
        if wanted.labels && self.dataset.label(self.origin.row).is_none() {
            return Err(self.bad("it has no label"));
        }
        let outputs = match &wanted.tokens[..] {
            _ if wanted.needs_images() => self.images(&mut tracked, workbench)?,
            [] => Contents::new(),
            fields => self.tokens(fields, workbench)?,
        };
        let (Workbench { readers, tools, .. }, mut target) = (workbench, None);
        if let Some(tracked) = tracked.filter(|_| wanted.targets) {
            target = Some(Box::new(tracked.finish(wanted).map_err(|cause| self.bad(cause))?));
            tools.stats.transform_time += tools.stopwatch.lap();
        }
        let mut stored = Vec::new();
        for (nth, (name, is_text)) in
            (usize::from(wanted.needs_first_field())..).zip(&wanted.stored)
        {
            let bytes = self.read(readers, nth, tools)?;
            match bytes.filter(|_| *is_text).map(str::from_utf8) {
                None if *is_text => return Err(self.bad(format!("it has no {name}"))),
                Some(Err(_)) => return Err(self.bad(format!("its {name} is not UTF-8"))),
                _ => stored.push(bytes.map(Vec::from)),
            }
        }
        Ok(Loaded { origin: self.origin, outputs, stored, target })
    }

    /// The nth of the feed's fields, unless the sample lacks it.
    fn read<'r>(
        &self,
        readers: &'r mut [SampleReader],
        nth: usize,
        tools: &mut Tools,
    ) -> Result<Option<&'r [u8]>, Error> {
        let (reader, need) =
            (&mut readers[self.origin.source], crate::plan::need(self.origin, &self.dealt));
        let bytes = self.feed.read(reader, self.turn, need, nth).map_err(|error| match error {
            ReadError::Sample(cause) => self.bad(cause),
            error => error.into(),
        })?;
        tools.stats.bytes_read += bytes.map_or(0, <[u8]>::len) as u64;
        tools.stats.storage_time += tools.stopwatch.lap();
        Ok(bytes)
    }

    /// The image or the tokens.
    fn read_first<'r>(
        &self,
        readers: &'r mut [SampleReader],
        tools: &mut Tools,
    ) -> Result<&'r [u8], Error> {
        let missing = || self.bad(format!("it has no {}", self.dataset.meta().stored[0]));
        self.read(readers, 0, tools)?.ok_or_else(missing)
    }

    pub fn bad(&self, cause: impl ToString) -> Error {
        let (path, cause) = (self.dataset.whereabouts(self.origin.row), cause.to_string());
        Error::Sample(BadSample { row: self.origin.row, path, cause })
    }
}
