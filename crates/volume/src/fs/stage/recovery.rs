//! Uploads the stages that a crash has left.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use forebay_tiers::{Class, Lock, Mapping, entries};

use super::{MOUNT, Mount, Note, Stages, VERSION, base_of, is_note};
use crate::fs::Volume;
use crate::fs::error::Result;
use crate::fs::tree::is_name;
use crate::log;

impl Volume {
    /// Uploads what earlier mounts of this store have left.
    pub(crate) fn recover(&self) {
        let Stages { place, mount, has_leftovers, .. } = &self.stages;
        if self.options.is_read_only || !has_leftovers.swap(false, Relaxed) || !place.is_own() {
            return;
        }
        for folder in entries(&self.stages.all()) {
            let Ok(Some(_held)) = File::open(folder.join(MOUNT)).and_then(Lock::take) else {
                continue;
            };
            let theirs =
                fs::read(folder.join(MOUNT)).ok().and_then(|it| serde_json::from_slice(&it).ok());
            if theirs.as_ref() != Some(mount) {
                let is_unknown = theirs.is_none_or(|it: Mount| it.version != VERSION);
                if is_unknown && entries(&folder).any(|it| is_note(&it)) {
                    let folder = folder.display();
                    log(format_args!("{folder} holds writes that this release cannot upload"));
                }
                continue;
            }
            let notes = entries(&folder).filter(|it| is_note(it));
            match notes
                .filter_map(|note| self.recover_file(&note).err())
                .inspect(|it| log(it))
                .count()
            {
                0 => drop(fs::remove_dir_all(folder)),
                _ => has_leftovers.store(true, Relaxed),
            }
        }
    }

    fn recover_file(&self, note_path: &Path) -> Result<()> {
        let Note { path, base } =
            serde_json::from_slice(&fs::read(note_path)?).map_err(io::Error::from)?;
        let content = Mapping::of_file(File::open(note_path.with_extension(""))?)?;
        if !path.split('/').all(is_name) {
            return Err(io::Error::other(format!("{} is damaged", note_path.display())).into());
        }
        let mut place = self.root.join(&path);
        if place.stat(&self.stop)?.is_some_and(|now| Some(base_of(&now.version)) != base) {
            // Neither version may be lost.
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            place = self.root.join(format!("{path}.recovered-{now}"));
        }
        place.write(content, Class::Checkpoint, &self.stop)?;
        log(format_args!("recovered {place}"));

        Ok(fs::remove_file(note_path)?)
    }
}
