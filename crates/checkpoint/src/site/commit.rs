//! Parts, receipts and the manifest. Every step may be repeated after a crash.

use std::collections::HashSet;

use bytes::Bytes;
use forebay_tiers::in_parallel;

use super::catalog::Found;
use super::{Claim, Layout, Retention, Site};
use crate::error::{Error, Result};
use crate::manifest::{Part, Save};
use crate::storage::Seen;

pub(super) const RECEIPT: &str = "receipt";
/// In place of a receipt, with the cause.
pub(super) const FAILURE: &str = "failed";

fn of_rank(rank: usize, kind: &str) -> String {
    format!("rank-{rank}.{kind}")
}

impl Site<'_> {
    fn note_path(&self, save: &Save, rank: usize, kind: &str) -> String {
        format!("{}/{}", self.save_folder(save), of_rank(rank, kind))
    }

    /// Writes the files of the one part of `save`, and then its receipt.
    pub fn store(&self, save: &Save, contents: Vec<Bytes>) -> Result<()> {
        // Files of ours beside another program's manifest would make that look like a damaged one.
        self.replaceable(&save.tag)?;
        for (file, bytes) in save.files().zip(contents) {
            self.storage.write(&self.file_path(save, &file.name), bytes)?;
        }
        self.storage.write(&self.note_path(save, save.parts[0].rank, RECEIPT), save.encode())
    }

    pub(super) fn receipt(&self, save: &Save, rank: usize) -> Result<Option<Part>> {
        let seen = self.storage.read(&self.note_path(save, rank, RECEIPT))?;
        Ok(seen.and_then(|it| Save::decode(&it.bytes).ok()?.parts.pop()))
    }

    /// Tells the other ranks that this one's part will not come.
    pub fn give_up(&self, save: &Save, rank: usize, cause: &str) -> Result<()> {
        self.storage.write(&self.note_path(save, rank, FAILURE), cause.to_string().into())
    }

    /// Why a rank has given up, if it has.
    pub fn failure(&self, save: &Save, rank: usize) -> Result<Option<String>> {
        let seen = self.storage.read(&self.note_path(save, rank, FAILURE))?;
        Ok(seen.map(|it| format!("rank {rank} failed: {}", String::from_utf8_lossy(&it.bytes))))
    }

    /// The ranks whose receipts have yet to come.
    pub fn missing(&self, save: &Save) -> Result<Vec<usize>> {
        let names = self.storage.list(&self.save_folder(save))?;
        let names: HashSet<_> = names.into_iter().map(|(name, _)| name).collect();
        if let Some(rank) = (0..save.ranks).find(|&it| names.contains(&of_rank(it, FAILURE))) {
            return Err(Error::Failed(self.failure(save, rank)?.unwrap_or_default()));
        }
        Ok((0..save.ranks).filter(|&rank| !names.contains(&of_rank(rank, RECEIPT))).collect())
    }

    /// Makes `save` the one that its tag names, and returns it with all its parts. None if a later
    /// save has the tag.
    fn commit(&self, save: &Save) -> Result<Option<Save>> {
        loop {
            let (before, seen) = self.replaceable(&save.tag)?;
            let whole = match before {
                Some(before) if before.id > save.id => return Ok(None),
                // Written again, as the attempt that wrote it may have ended before its sync.
                Some(before) if before.id == save.id => before,
                before => self.gather(save, before)?,
            };
            if self.storage.write_if(
                &self.manifest_path(&save.tag),
                whole.encode(),
                seen.as_ref(),
            )? {
                return Ok(Some(whole));
            }
        }
    }

    /// Commits, publishes and prunes. Only a failure to prune, which loses nothing, is returned
    /// as a value.
    pub fn conclude(
        &self,
        save: &Save,
        retention: Retention,
        sweeps: bool,
    ) -> Result<Option<Error>> {
        let Some(whole) = self.commit(save)? else { return Ok(None) };
        if self.layout == Layout::Plain {
            self.publish(&whole, self.is_newest(&whole)?)?;
        }
        let swept = |()| if sweeps { self.sweep(whole.id) } else { Ok(()) };
        Ok(self.prune(&whole, retention).and_then(swept).err())
    }

    fn replaceable(&self, tag: &str) -> Result<(Option<Save>, Option<Seen>)> {
        match self.find(tag)? {
            Found::Nothing => Ok((None, None)),
            Found::Save(save, seen) => Ok((Some(*save), Some(seen))),
            Found::Damaged(seen) => Ok((None, Some(seen))),
            Found::Foreign => Err(Error::Failed(format!(
                "{} is some other program's file; move it away",
                self.storage.url(&self.manifest_path(tag))
            ))),
        }
    }

    fn gather(&self, save: &Save, before: Option<Save>) -> Result<Save> {
        let parts = in_parallel(0..save.ranks, self.storage.parallelism(), |rank| {
            let lost = || Error::Failed(format!("the receipt of rank {rank} is lost"));
            self.receipt(save, rank)?.ok_or_else(lost)
        })?;
        let mut whole = Save { parts, ..save.clone() };
        // A later job on another node may have taken the files for leftovers.
        if self.is_taken_from(Claim::of(save.id))? {
            for file in whole.files() {
                let swept = || Error::Failed("another job has taken over, and deleted it".into());
                self.storage.open(&self.file_path(&whole, &file.name))?.ok_or_else(swept)?;
            }
        }
        if let Some(before) = before.filter(|_| self.layout == Layout::Plain) {
            let own: HashSet<_> = whole.files().map(|file| &file.name).collect();
            let names = before.plain_names().filter(|name| !own.contains(name));
            whole.stale = names.cloned().collect();
        }
        Ok(whole)
    }
}
