//! `forebay cache`.

use std::fmt;

use anyhow::{Result, anyhow};
use forebay_dataset::{Dataset, ReadError, Request};
use forebay_store::{Cache, Stop};
use forebay_tiers::Config;
use indicatif::{DecimalBytes, HumanCount};
use serde::Serialize;

use crate::report::{Printable, print, progress_bar};
use crate::source::Source;
use crate::{INCOMPLETE, SUCCEEDED};

#[derive(clap::Subcommand)]
pub(crate) enum CacheCommand {
    /// Show where the cache lies and how full it is
    Status(Output),
    /// Fetch a dataset into the cache; exits with 1 if some of it is not there afterwards
    Warm(Source),
    /// Delete all that no running job uses
    Clear(Output),
}

#[derive(clap::Args)]
pub(crate) struct Output {
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Status {
    path: String,
    bytes: u64,
    bytes_in_use: u64,
    files: u64,
    limit: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes_freed: Option<u64>,
}

#[derive(Serialize)]
struct Warmed {
    samples: u64,
    cached: u64,
    unreadable: u64,
    bytes_fetched: u64,
}

impl CacheCommand {
    pub fn run(self) -> Result<u8> {
        let cache = Cache::open(&Config::load()?)?;
        let (bytes_freed, output) = match self {
            Self::Status(output) => (None, output),
            Self::Clear(output) => (Some(cache.clear()?), output),
            Self::Warm(source) => {
                let warmed =
                    warm(&source.open_as(Request { cache: Some(true), ..Request::default() })?)?;
                print(&warmed, source.json)?;
                return Ok(if warmed.cached == warmed.samples { SUCCEEDED } else { INCOMPLETE });
            }
        };
        let (path, it) = (cache.path().to_string_lossy().into(), cache.status()?);
        let status = Status {
            path,
            bytes: it.bytes,
            bytes_in_use: it.bytes_in_use,
            files: it.objects,
            limit: it.limit,
            bytes_freed,
        };
        print(&status, output.json).map(|()| SUCCEEDED)
    }
}

fn warm(dataset: &Dataset) -> Result<Warmed> {
    let (progress, fields) = (progress_bar(dataset.len()), dataset.meta().stored.len());
    let (mut rows, mut reader, mut cached, mut unreadable) =
        (dataset.rows(), dataset.reader(), 0, 0);
    // Once nothing more is kept, fetching the rest would be in vain; hence the error without a cause.
    let outcome = dataset.map_in_order(
        (0..fields).collect(),
        &Stop::default(),
        |(), _, sample| match (0..fields).try_for_each(|field| sample.read(field).map(drop)) {
            Err(ReadError::Sample(_)) => Ok(false),
            read => read.map(|()| true).map_err(Some),
        },
        |run| {
            progress.inc(run.len() as u64);
            let read = run.iter().filter(|&&is_read| is_read).count();
            let kept = rows
                .by_ref()
                .take(run.len())
                .filter(|&row| dataset.is_cached(&mut reader, row))
                .count();
            (cached, unreadable) = (cached + kept as u64, unreadable + (run.len() - read) as u64);
            if kept == 0 && read > 0 { Err(None) } else { Ok(()) }
        },
    );
    if let Err(Some(error)) = outcome {
        return Err(anyhow!(error));
    }
    Ok(Warmed {
        samples: dataset.len() as u64,
        cached,
        unreadable,
        bytes_fetched: dataset.source().bytes_fetched(),
    })
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.bytes_freed
            .iter()
            .try_for_each(|&bytes| writeln!(f, "freed   {}", DecimalBytes(bytes)))?;
        writeln!(f, "path    {}", Printable(&self.path))?;
        writeln!(
            f,
            "holds   {}, with pieces of {} files",
            DecimalBytes(self.bytes),
            HumanCount(self.files)
        )?;
        writeln!(f, "in use  {}", DecimalBytes(self.bytes_in_use))?;
        writeln!(f, "limit   {}", DecimalBytes(self.limit))
    }
}

impl fmt::Display for Warmed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "{} of {} samples are in the cache",
            HumanCount(self.cached),
            HumanCount(self.samples)
        )?;
        if self.unreadable > 0 {
            writeln!(
                f,
                "{} cannot be read; `forebay check` lists them",
                HumanCount(self.unreadable)
            )?;
        }
        if self.cached + self.unreadable < self.samples {
            writeln!(f, "it has no room for more; `forebay cache status` shows its limit")?;
        }
        Ok(())
    }
}
