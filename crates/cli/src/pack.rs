//! `forebay pack`.

use std::ffi::OsString;
use std::fmt;

use anyhow::Result;
use bytesize::ByteSize;
use clap::value_parser;
use forebay_dataset::Dataset;
use forebay_pack::Options;
use forebay_store::Stop;
use indicatif::{DecimalBytes, HumanCount};
use serde::Serialize;

use crate::check::Bad;
use crate::report::{Printable, progress_bar};

#[derive(clap::Args)]
pub(crate) struct Pack {
    /// An empty or new folder in any store, or one that holds this pack unfinished
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dest: OsString,
    /// Encode every image anew, as a JPEG of this quality
    #[arg(long, value_name = "Q", value_parser = value_parser!(u8).range(1..=100))]
    quality: Option<u8>,
    /// Shrink images that have a longer side, with their boxes and masks
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    max_side: Option<u16>,
    /// Start a new shard after this many bytes; two are in memory at a time
    #[arg(long, value_name = "SIZE", default_value = "128MB")]
    shard_size: ByteSize,
}

#[derive(Serialize)]
pub(crate) struct Report {
    pack: String,
    samples: u64,
    /// Those that an earlier run had written.
    resumed: u64,
    shards: u64,
    bytes: u64,
    undecodable: Vec<Bad>,
}

impl Pack {
    pub fn write(&self, dataset: &Dataset) -> Result<Report> {
        let (to, progress) = (dataset.stores().locate(&self.dest)?, progress_bar(dataset.len()));
        let shard_bytes = self.shard_size.as_u64() as usize;
        let options = Options {
            quality: self.quality,
            max_side: self.max_side.map(usize::from),
            shard_bytes,
        };
        let packed = forebay_pack::pack(dataset, to.clone(), options, &Stop::default(), |done| {
            progress.set_position(done as u64)
        })?;
        Ok(Report {
            pack: to.to_string(),
            samples: dataset.len() as u64,
            resumed: packed.resumed as u64,
            shards: packed.shards as u64,
            bytes: packed.bytes,
            undecodable: packed
                .undecodable
                .into_iter()
                .map(|it| Bad { row: it.row, path: it.path, cause: it.cause })
                .collect(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.undecodable.iter().try_for_each(|bad| writeln!(f, "copied as it is: {bad}"))?;
        if self.resumed > 0 {
            writeln!(f, "continued after {} samples", HumanCount(self.resumed))?;
        }
        let (samples, bytes, shards) =
            (HumanCount(self.samples), DecimalBytes(self.bytes), HumanCount(self.shards));
        write!(
            f,
            "packed into {}: samples {samples}, shards {shards}, {bytes}",
            Printable(&self.pack)
        )
    }
}
