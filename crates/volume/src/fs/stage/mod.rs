//! Local copies of the files that are being written.
//!
//! ```text
//! mounts/RANDOM/mount.json   the format's version and the store; locked while its mount runs
//! mounts/RANDOM/N            a file's content
//! mounts/RANDOM/N.json       where it belongs; only while the store lacks some of it
//! ```

mod recovery;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use forebay_store::{Bytes, Location, Version};
use forebay_tiers::{
    Class, Config, Existing, Lock, Mapping, Place, available_bytes, entries, lock,
};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const MOUNT: &str = "mount.json";
/// With another of these, the same URL is another store.
const ADDRESS_VARIABLES: [&str; 6] = [
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AZURE_STORAGE_ACCOUNT",
    "AZURE_STORAGE_ACCOUNT_NAME",
    "OSS_ENDPOINT",
    "STORAGE_EMULATOR_HOST",
];

#[derive(Deserialize, Serialize, PartialEq)]
struct Mount {
    version: u32,
    url: String,
    address: Vec<Option<String>>,
}

#[derive(Deserialize, Serialize)]
struct Note {
    path: String,
    /// The tag and the time of the version that it is to replace.
    base: Option<(String, i64)>,
}

pub(super) struct Stages {
    place: Place,
    mount: Mount,
    /// Made for the first stage.
    folder: Mutex<Option<(PathBuf, Lock)>>,
    count: AtomicU64,
    bytes: Arc<AtomicU64>,
    has_leftovers: AtomicBool,
}

pub(super) struct Stage {
    file: File,
    path: PathBuf,
    size: u64,
    total: Arc<AtomicU64>,
    limit: u64,
    /// Since when the store lacks some of it.
    pub dirty_since: Option<Instant>,
    pub failed_at: Option<Instant>,
}

fn base_of(version: &Version) -> (String, i64) {
    (version.bare_tag().into(), version.modified)
}

impl Stages {
    pub fn new(config: &Config, root: &Location, volume: Option<&forebay_tiers::Volume>) -> Self {
        let mut address =
            vec![volume.map(|it| it.url.clone()), volume.and_then(|it| it.endpoint.clone())];
        address.extend(
            ADDRESS_VARIABLES.map(|name| std::env::var(name).ok().filter(|_| root.is_remote())),
        );
        Self {
            place: config.place(Class::Checkpoint),
            mount: Mount { version: VERSION, url: root.to_string(), address },
            folder: Mutex::default(),
            count: AtomicU64::new(0),
            bytes: Arc::default(),
            has_leftovers: AtomicBool::new(true),
        }
    }

    pub fn create(&self) -> io::Result<Stage> {
        let mut folder = lock(&self.folder);
        let (folder, _) = match &mut *folder {
            Some(made) => made,
            None => folder.insert(self.create_folder()?),
        };
        let path = folder.join(self.count.fetch_add(1, Relaxed).to_string());
        let file = Class::Checkpoint.open(&path, Existing::Refuse)?;
        let (total, limit) = (self.bytes.clone(), self.place.limit.unwrap_or(u64::MAX));
        Ok(Stage { file, path, size: 0, total, limit, dirty_since: None, failed_at: None })
    }

    fn create_folder(&self) -> io::Result<(PathBuf, Lock)> {
        self.place.create()?;
        fs::create_dir_all(self.all())?;
        let folder = tempfile::Builder::new().prefix("").tempdir_in(self.all())?.keep();
        let file = self.place.open(&folder.join(MOUNT), Existing::Refuse)?;
        let held = Lock::wait_for(file.try_clone()?)?;
        serde_json::to_writer(file, &self.mount)?;
        Ok((folder, held))
    }

    fn all(&self) -> PathBuf {
        self.place.path.join("mounts")
    }

    /// Every stage shares the count of bytes.
    pub fn is_empty(&self) -> bool {
        Arc::strong_count(&self.bytes) == 1
    }

    pub fn room(&self) -> u64 {
        let free = self.place.path.ancestors().find_map(|it| available_bytes(it).ok()).unwrap_or(0);
        free.min(self.place.limit.unwrap_or(u64::MAX).saturating_sub(self.bytes.load(Relaxed)))
    }

    /// Returns the folder if it has to stay.
    pub fn close(&self, is_clean: bool) -> Option<PathBuf> {
        let folder = lock(&self.folder).as_ref()?.0.clone();
        let has_notes = entries(&folder).any(|it| is_note(&it));
        if is_clean && !has_notes {
            fs::remove_dir_all(&folder).err().map(|_| folder)
        } else {
            Some(folder)
        }
    }
}

fn is_note(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "json") && !path.ends_with(MOUNT)
}

impl Stage {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn read(&self, offset: u64, len: u64) -> io::Result<Bytes> {
        let mut bytes = vec![0; len.min(self.size.saturating_sub(offset)) as usize];
        self.file.read_exact_at(&mut bytes, offset).map(|()| bytes.into())
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let size = self.size.max(offset + bytes.len() as u64);
        self.change_size(size, |file| file.write_all_at(bytes, offset))
    }

    pub fn resize(&mut self, size: u64) -> io::Result<()> {
        self.change_size(size, |file| file.set_len(size))
    }

    fn change_size(
        &mut self,
        size: u64,
        change: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        if size > self.size
            && self.total.load(Relaxed).saturating_add(size - self.size) > self.limit
        {
            return Err(rustix::io::Errno::NOSPC.into());
        }
        change(&self.file).inspect_err(|_| drop(self.file.set_len(self.size)))?;
        self.total.fetch_add(size.wrapping_sub(self.size), Relaxed);
        self.size = size;
        Ok(())
    }

    /// It must not be changed while they are in use.
    pub fn bytes(&self) -> io::Result<Bytes> {
        Mapping::of_file(self.file.try_clone()?)
    }

    /// From here on a crash leaves it to the next mount, which uploads it to `path`.
    pub fn set_dirty(&mut self, path: String, base: Option<&Version>) -> io::Result<()> {
        let note = serde_json::to_vec(&Note { path, base: base.map(base_of) })?;
        let [target, draft] = ["json", "draft"].map(|it| self.path.with_extension(it));
        Class::Checkpoint.replace(&target, &draft, &note)?;
        self.dirty_since.get_or_insert_with(Instant::now);
        Ok(())
    }

    pub fn set_clean(&mut self) {
        self.failed_at = None;
        if self.dirty_since.take().is_some() {
            let _ = fs::remove_file(self.path.with_extension("json"));
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.total.fetch_sub(self.size, Relaxed);
        if self.dirty_since.is_none() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
