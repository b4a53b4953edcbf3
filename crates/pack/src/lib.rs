//! Writes a dataset as tar shards with a Parquet index.
//!
//! Samples are converted on all cores and collected in order, so the same source and options give
//! the same shards. One shard is filled in memory while the one before is written.

mod columns;
mod destination;
mod npy;
mod sample;
mod shard;

use std::sync::mpsc::sync_channel;

use destination::Destination;
use forebay_dataset::{Dataset, ReadError};
use forebay_loader::BadSample;
use forebay_store::{Location, Stop};
use sample::{Converter, Sample};
use shard::Shard;

/// How a pack is written.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Encodes every image anew as a JPEG of this quality.
    pub quality: Option<u8>,
    /// Shrinks images that have a longer side.
    pub max_side: Option<usize>,
    /// A shard ends once it has this many bytes.
    pub shard_bytes: usize,
}

/// Why a pack cannot be written.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Store(#[from] forebay_store::Error),
    #[error(transparent)]
    Dataset(#[from] forebay_dataset::Error),
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    #[error("{0}")]
    Refused(String),
}

/// What has been written.
#[derive(Default)]
pub struct Packed {
    /// The tar files.
    pub shards: usize,
    /// Their bytes.
    pub bytes: u64,
    /// The samples that an earlier, interrupted run had written.
    pub resumed: usize,
    /// The images that this run could not decode, and has copied as they are.
    pub undecodable: Vec<BadSample>,
}

/// Writes the pack, or the rest of it. `progress` is told how many samples are done.
pub fn pack(
    dataset: &Dataset,
    to: Location,
    options: Options,
    stop: &Stop,
    progress: impl Fn(usize),
) -> Result<Packed, Error> {
    let converter = Converter::new(dataset, options)?;
    let mut destination = Destination::claim(dataset, to, options, converter.meta.clone(), stop)?;
    let (resumed, mut undecodable) = (destination.samples, Vec::new());
    let rest =
        dataset.select(&dataset.rows().skip(resumed).map(|row| row as i64).collect::<Vec<_>>())?;
    progress(resumed);
    std::thread::scope(|scope| {
        let (full, to_write) = sync_channel::<Shard>(0);
        let writer =
            scope.spawn(|| to_write.into_iter().try_for_each(|shard| destination.add(shard)));
        let (mut shard, mut done) = (Shard::new(&converter, resumed), resumed);
        let collect = |mut samples: Vec<Sample>| {
            columns::describe(dataset, &mut samples);
            for mut sample in samples {
                undecodable.extend(sample.undecodable.take());
                shard.push(sample);
                done += 1;
                if shard.bytes() >= options.shard_bytes || done == dataset.len() {
                    let shard = std::mem::replace(&mut shard, Shard::new(&converter, done));
                    full.send(shard)
                        .map_err(|_| Error::Refused("a shard was not written".into()))?;
                }
            }
            progress(done);
            Ok(())
        };
        let fields = (0..dataset.meta().stored.len()).collect();
        let converted = rest.map_in_order(
            fields,
            stop,
            |state, row, fields| converter.convert(state, row, fields),
            collect,
        );
        drop(full);
        writer.join().expect("the writer does not panic").and(converted)
    })?;
    Ok(Packed { resumed, undecodable, ..destination.finish()? })
}
