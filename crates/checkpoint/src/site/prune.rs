//! Deletes old saves and what crashes have left, and nothing that is not ours.

use forebay_tiers::{in_parallel, is_temporary};
use serde::{Deserialize, Serialize};

use super::catalog::Found;
use super::commit::{FAILURE, RECEIPT};
use super::{Claim, Layout, Site};
use crate::error::Result;
use crate::manifest::{Save, SaveId};

/// Which saves stay in storage.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Retention {
    /// The last so many; none keeps all.
    pub last: Option<usize>,
    /// And the steps that this divides.
    pub every: Option<u64>,
    /// And so many with the best metric.
    pub best: usize,
    /// Which way is better.
    pub higher_is_better: bool,
}

impl Retention {
    /// Those of `saves`, newest first, that may go.
    fn surplus(self, saves: &[Save]) -> impl Iterator<Item = &Save> {
        let sign = if self.higher_is_better { -1.0 } else { 1.0 };
        let mut rated: Vec<_> =
            saves.iter().filter_map(|it| Some((sign * it.metric?, it))).collect();
        rated.sort_by(|a, b| a.0.total_cmp(&b.0));
        rated.truncate(self.best);
        let is_round = move |save: &Save| {
            self.every
                .zip(save.tag.parse().ok())
                .is_some_and(|(it, step)| u64::is_multiple_of(step, it))
        };
        let old = saves.iter().skip(self.last.map_or(usize::MAX, |last| last.max(1)));
        old.filter(move |save| !is_round(save) && rated.iter().all(|it| it.1.tag != save.tag))
    }
}

impl Site<'_> {
    /// What follows the commit of `newest`. A job that was taken over deletes nothing.
    pub fn prune(&self, newest: &Save, retention: Retention) -> Result<()> {
        let claim = Claim::of(newest.id);
        if self.is_taken_from(claim)? {
            return Ok(());
        }
        self.tidy(&newest.tag, newest.id)?;
        if retention.last.is_some() {
            for save in retention.surplus(&self.catalog()?.saves) {
                self.remove(&save.tag, newest.id)?;
            }
        }
        Ok(())
    }

    /// Deletes a tag, unless it was saved `since`, or the job that asks has been taken over.
    pub fn remove(&self, tag: &str, since: SaveId) -> Result<()> {
        let found = self.find(tag)?;
        if self.is_taken_from(Claim::of(since))? {
            return Ok(());
        }
        if let Found::Save(save, seen) = &found {
            // The manifest goes first, so that no crash leaves one without its files.
            if save.id >= since || !self.storage.remove_if(&self.manifest_path(tag), seen)? {
                return Ok(());
            }
            if self.layout == Layout::Plain {
                save.plain_names().try_for_each(|name| self.storage.remove(name))?;
            }
        } else if self.layout == Layout::Plain {
            self.storage.remove(tag)?;
        }
        self.tidy(tag, since)
    }

    /// Goes through every tag, and finishes or deletes what earlier saves have left undone.
    pub fn sweep(&self, newest: SaveId) -> Result<()> {
        if self.is_taken_from(Claim::of(newest))? {
            return Ok(());
        }
        in_parallel(self.tags()?, self.storage.parallelism(), |tag| {
            if self.layout == Layout::Plain
                && let Some(save) = self.committed(&tag)?.filter(|it| it.id < newest)
            {
                self.publish(&save, false)?;
            }
            self.tidy(&tag, newest)
        })?;
        // What a write of `latest` has left.
        let names = if self.layout == Layout::Plain { self.storage.list("")? } else { Vec::new() };
        names.iter().filter(|it| is_temporary(&it.0)).try_for_each(|it| self.storage.remove(&it.0))
    }

    /// Deletes a tag's saves from before `newest` that its manifest does not need.
    fn tidy(&self, tag: &str, newest: SaveId) -> Result<()> {
        let folder = self.tag_folder(tag);
        let names = self.storage.list(&folder)?;
        let needed = match self.find(tag)? {
            Found::Nothing => None,
            // While it is being published, `latest` may still name the files of the one before.
            Found::Save(save, _) if self.layout == Layout::Plain && !save.is_published => {
                return Ok(());
            }
            Found::Save(save, _) => Some(save.id).filter(|_| !save.is_published),
            Found::Damaged(_) | Found::Foreign => return Ok(()),
        };
        for (name, _) in names {
            let path = format!("{folder}/{name}");
            match SaveId::parse(&name) {
                Some(id) if Some(id) != needed && id <= newest => self.remove_files(&path)?,
                None if is_temporary(&name) => self.storage.remove(&path)?,
                _ => {}
            }
        }
        self.storage.remove_folder(&folder);
        Ok(())
    }

    /// Deletes a save that will never be committed.
    pub fn discard(&self, save: &Save) -> Result<()> {
        self.remove_files(&self.save_folder(save))?;
        self.storage.remove_folder(&self.tag_folder(&save.tag));
        Ok(())
    }

    fn remove_files(&self, folder: &str) -> Result<()> {
        let names = self.storage.list(folder)?.into_iter();
        let ours = names.filter(|(name, _)| self.layout == Layout::Plain || is_of_step(name));
        // Receipts go first, so that nobody commits a save whose files are going.
        let (receipts, rest): (Vec<_>, Vec<_>) = ours.partition(|it| it.0.ends_with(RECEIPT));
        for names in [receipts, rest] {
            in_parallel(names, self.storage.parallelism(), |(name, is_folder)| match is_folder {
                true => self.remove_files(&format!("{folder}/{name}")),
                false => self.storage.remove(&format!("{folder}/{name}")),
            })?;
        }
        self.storage.remove_folder(folder);
        Ok(())
    }
}

/// Whether a step's save has files of this name. A user may have put others beside them.
fn is_of_step(name: &str) -> bool {
    let of_rank = name.strip_prefix("rank-").and_then(|rest| rest.split_once('.'));
    let is_kind = |kind| ["pt", "metadata.pt", RECEIPT, FAILURE].contains(&kind);
    is_temporary(name)
        || of_rank.is_some_and(|(rank, it)| rank.parse::<u32>().is_ok() && is_kind(it))
}
