//! A folder of a file system.

use std::path::PathBuf;

use bytes::Bytes;
use forebay_store::Version;
use forebay_tiers::{Advice, Disk, copy_durably, remove_durably, write_durably};

use super::{LARGEST_SMALL_FILE, Seen, Storage};
use crate::archive::Source;
use crate::error::{Local, Result, if_found};
use crate::site::OWN_FOLDER;

pub(crate) struct Folder<'a, D> {
    pub disk: &'a D,
    pub root: PathBuf,
}

impl<D: Disk> Folder<'_, D> {
    fn path(&self, below: &str) -> PathBuf {
        self.root.join(below).components().collect()
    }

    fn change_if(
        &self,
        path: &str,
        seen: Option<&Seen>,
        change: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        let own = self.path(OWN_FOLDER);
        self.disk.create_folders(&own).at("create", &own)?;
        let lock = own.join("lock");
        let _lock = self.disk.lock(&lock);
        if self.read(path)?.map(|it| it.bytes) != seen.map(|it| it.bytes.clone()) {
            return Ok(false);
        }
        change().map(|()| true)
    }
}

impl<D: Disk> Storage for Folder<'_, D> {
    fn url(&self, path: &str) -> String {
        self.path(path).display().to_string()
    }

    fn parallelism(&self) -> usize {
        1
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, bool)>> {
        let path = self.path(folder);
        let names = if_found(self.disk.list(&path)).at("list", &path)?.into_iter().flatten();
        Ok(names
            .filter_map(|(name, is_folder)| Some((name.into_string().ok()?, is_folder)))
            .collect())
    }

    fn open(&self, path: &str) -> Result<Option<Source>> {
        let path = self.path(path);
        Ok(if_found(self.disk.map(&path)).at("open", &path)?.map(Source::Local))
    }

    fn read(&self, path: &str) -> Result<Option<Seen>> {
        let Some(Source::Local(mapped)) = self.open(path)? else { return Ok(None) };
        let head = &mapped[..mapped.len().min(LARGEST_SMALL_FILE)];
        Advice::PopulateRead.apply(head).at("read", &self.path(path))?;
        Ok(Some(Seen { bytes: Bytes::copy_from_slice(head), version: Version::default() }))
    }

    fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        let path = self.path(path);
        write_durably(self.disk, &path, &bytes).at("write", &path)
    }

    fn write_if(&self, path: &str, bytes: Bytes, seen: Option<&Seen>) -> Result<bool> {
        self.change_if(path, seen, || self.write(path, bytes))
    }

    fn copy(&self, from: &str, to: &str, _: u64) -> Result<()> {
        let to = self.path(to);
        copy_durably(self.disk, &self.path(from), &to).at("write", &to)
    }

    fn remove_if(&self, path: &str, seen: &Seen) -> Result<bool> {
        let full = self.path(path);
        self.change_if(path, Some(seen), || remove_durably(self.disk, &full).at("delete", &full))
    }

    fn remove(&self, path: &str) -> Result<()> {
        let path = self.path(path);
        if_found(self.disk.remove(&path)).at("delete", &path).map(drop)
    }

    fn remove_folder(&self, path: &str) {
        let _ = self.disk.remove_folder(&self.path(path));
    }
}
