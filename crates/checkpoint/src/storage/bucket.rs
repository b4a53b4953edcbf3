//! A prefix of a remote store, where every change is atomic and durable by itself.

use std::sync::Arc;

use bytes::Bytes;
use forebay_store::{Bucket, Kind, Location, Stop};
use forebay_tiers::Class;

use super::{LARGEST_SMALL_FILE, Seen, Storage};
use crate::archive::Source;
use crate::error::Result;

pub(super) struct Prefix {
    pub bucket: Arc<Bucket>,
    pub root: Location,
    pub stop: Stop,
}

impl Prefix {
    fn key(&self, path: &str) -> String {
        self.root.join(path).path().to_string_lossy().into()
    }
}

impl Storage for Prefix {
    fn url(&self, path: &str) -> String {
        self.root.join(path).to_string()
    }

    fn parallelism(&self) -> usize {
        32
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, bool)>> {
        Ok(self.bucket.names(&self.key(folder), &self.stop)?)
    }

    fn open(&self, path: &str) -> Result<Option<Source>> {
        Ok(self.root.join(path).stat(&self.stop)?.map(Source::Remote))
    }

    fn read(&self, path: &str) -> Result<Option<Seen>> {
        let mut attempts = 0;
        while let Some(object) = self.root.join(path).stat(&self.stop)? {
            attempts += 1;
            match object.read(0..object.size.min(LARGEST_SMALL_FILE as u64), &self.stop) {
                Err(error)
                    if matches!(error.kind, Kind::Changed | Kind::NotFound) && attempts < 9 => {}
                bytes => return Ok(Some(Seen { bytes: bytes?, version: object.version })),
            }
        }
        Ok(None)
    }

    fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        Ok(self.root.join(path).write(bytes, Class::Checkpoint, &self.stop)?)
    }

    fn write_if(&self, path: &str, bytes: Bytes, seen: Option<&Seen>) -> Result<bool> {
        Ok(self.bucket.write_if(&self.key(path), bytes, seen.map(|it| &it.version), &self.stop)?)
    }

    fn copy(&self, from: &str, to: &str, size: u64) -> Result<()> {
        Ok(self.bucket.copy(&self.key(from), &self.key(to), size, &self.stop)?)
    }

    fn remove_if(&self, path: &str, seen: &Seen) -> Result<bool> {
        Ok(self.bucket.delete_if(&self.key(path), &seen.version, &self.stop)?)
    }

    fn remove(&self, path: &str) -> Result<()> {
        Ok(self.root.join(path).delete(&self.stop)?)
    }

    fn remove_folder(&self, _: &str) {}
}
