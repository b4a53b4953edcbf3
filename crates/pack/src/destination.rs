//! The order of writes that lets a pack be continued, and never be taken for finished too early.
//!
//! First comes a marker that says what is being packed; then each shard, followed by a receipt with
//! its rows; then the index. The receipts are deleted, and the marker last. Each write is durable
//! before the next begins.

use std::ffi::OsStr;

use forebay_dataset::{
    Dataset, Meta, PACK_INDEX, SHARD_PREFIX, SavedIndex, UNFINISHED_PACK, read_saved_rows,
};
use forebay_store::{KeyHasher, Kind, Listing, Location, Object, Stop, Wanted};
use forebay_tiers::Class;

use crate::shard::Shard;
use crate::{Error, Options, Packed};

pub(crate) struct Destination<'a> {
    folder: Location,
    meta: Meta,
    /// None if an earlier run has written it.
    index: Option<SavedIndex>,
    stop: &'a Stop,
    written: Packed,
    pub samples: usize,
}

fn shard_name(number: usize) -> String {
    format!("{SHARD_PREFIX}{number:06}.tar")
}

fn receipt_name(number: usize) -> String {
    format!("{SHARD_PREFIX}{number:06}.receipt")
}

impl<'a> Destination<'a> {
    /// Takes an empty folder, or one in which the same pack was begun.
    pub fn claim(
        dataset: &Dataset,
        folder: Location,
        options: Options,
        meta: Meta,
        stop: &'a Stop,
    ) -> Result<Self, Error> {
        let refuse =
            |cause: &str| Err(Error::Refused(format!("cannot pack into {folder}: {cause}")));
        if folder.below(dataset.root()).is_some() && dataset.url() == dataset.root().to_string() {
            return refuse("it lies inside the source");
        }
        let job =
            KeyHasher::of((dataset.signature(), options.quality, options.max_side)).to_string();
        let marker = serde_json::json!({"source": dataset.url(), "job": job}).to_string();
        let listing = list(&folder, stop)?;
        let files =
            || listing.iter().flat_map(|listing| listing.files().map(|file| listing.object(file)));
        let found: std::collections::HashMap<_, _> =
            files().map(|it| (it.location.name().to_owned(), it)).collect();
        let named = |name: &str| found.get(OsStr::new(name));
        match (named(UNFINISHED_PACK), files().find(|it| !is_leftover(it))) {
            (Some(file), _) if file.read(0..file.size, stop)? == marker => {}
            (Some(_), _) => {
                return refuse(
                    "it holds an unfinished pack of other files or options; delete it, or name another folder",
                );
            }
            (None, Some(file)) => {
                return refuse(&format!("it is not empty, but holds {}", file.location));
            }
            (None, None) => {
                folder.join(UNFINISHED_PACK).write(marker.into(), Class::Cache, stop)?
            }
        }

        let mut index = SavedIndex::new(meta.clone());
        let (mut written, mut samples) = (Packed::default(), 0);
        // On WebHDFS a crash can leave part of a file.
        let whole_rows = |name: &str| named(name).and_then(|file| read_saved_rows(file, stop).ok());
        let is_indexed = whole_rows(PACK_INDEX).is_some();
        while let Some(shard) = named(&shard_name(written.shards)) {
            if !is_indexed {
                let Some(batches) = whole_rows(&receipt_name(written.shards)) else { break };
                batches.iter().try_for_each(|rows| index.add(rows))?;
                samples += batches.iter().map(|rows| rows.num_rows()).sum::<usize>();
            }
            (written.shards, written.bytes) = (written.shards + 1, written.bytes + shard.size);
        }
        let samples = if is_indexed { dataset.len() } else { samples };
        Ok(Self { folder, meta, index: (!is_indexed).then_some(index), stop, written, samples })
    }

    pub fn add(&mut self, shard: Shard) -> Result<(), Error> {
        let ((tar, rows), number) = (shard.finish(), self.written.shards);
        let (name, size, mut receipt) =
            (shard_name(number), tar.len() as u64, SavedIndex::new(self.meta.clone()));
        for index in self.index.iter_mut().chain([&mut receipt]) {
            index.add_shard(&rows, &name, size)?;
        }
        self.folder.join(name).write(tar.into(), Class::Cache, self.stop)?;
        self.folder.join(receipt_name(number)).write(receipt.finish()?, Class::Cache, self.stop)?;
        (self.written.shards, self.written.bytes) = (number + 1, self.written.bytes + size);
        Ok(())
    }

    pub fn finish(self) -> Result<Packed, Error> {
        if let Some(index) = self.index {
            self.folder.join(PACK_INDEX).write(index.finish()?, Class::Cache, self.stop)?;
        }
        let needed: std::collections::HashSet<_> =
            (0..self.written.shards).map(shard_name).collect();
        for listing in list(&self.folder, self.stop)? {
            for file in listing
                .files()
                .filter(|it| it.0.path.as_os_str().is_empty())
                .map(|it| listing.object(it))
            {
                let name = file.location.name().to_string_lossy();
                let is_ours = name.starts_with(SHARD_PREFIX)
                    && (name.ends_with(".receipt") || name.ends_with(".tar"));
                if is_leftover(&file) || is_ours && !needed.contains(&*name) {
                    file.location.delete(self.stop)?;
                }
            }
        }
        self.folder.join(UNFINISHED_PACK).delete(self.stop)?;
        Ok(self.written)
    }
}

/// What a write that was killed has left.
fn is_leftover(file: &Object) -> bool {
    forebay_tiers::is_temporary(&file.location.name().to_string_lossy())
}

/// Empty if there is no such folder.
fn list(folder: &Location, stop: &Stop) -> Result<Vec<Listing>, Error> {
    let entry = &|name: &OsStr| name != ".DS_Store" && name != "lost+found";
    match folder.list(Wanted { entry, file: &|_| true, depth: usize::MAX }, stop) {
        Err(error) if error.kind == Kind::NotFound => Ok(Vec::new()),
        listing => Ok(vec![listing?]),
    }
}
