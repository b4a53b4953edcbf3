//! Which saves there are, newest first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use forebay_tiers::in_parallel;
use serde::{Deserialize, Serialize};

use super::publish::LATEST;
use super::{Claim, Layout, Site};
use crate::error::{Error, Result};
use crate::manifest::{File, Part, Save, SaveId, Unreadable, is_inside};
use crate::memory::Held;
use crate::storage::Seen;

/// The committed saves of a location.
#[derive(Default)]
pub struct Catalog {
    /// The last one saved comes first.
    pub saves: Vec<Save>,
    /// The manifests that cannot be read.
    pub damaged: Vec<Damage>,
}

/// A tag, and a message.
pub type Damage = (String, String);

/// A save whose parts all exist somewhere.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Candidate {
    /// With all its parts.
    pub save: Save,
    /// Whether the store has it whole.
    pub is_committed: bool,
    /// Whether it is on its way there.
    pub is_owed: bool,
}

/// What lies where a tag's manifest belongs.
pub(super) enum Found {
    Nothing,
    Save(Box<Save>, Seen),
    Damaged(Seen),
    /// Another program's file.
    Foreign,
}

impl Candidate {
    pub(crate) fn committed(save: Save) -> Self {
        Self { save, is_committed: true, is_owed: false }
    }
}

impl Site<'_> {
    pub(super) fn find(&self, tag: &str) -> Result<Found> {
        let path = self.manifest_path(tag);
        let Some(seen) = self.storage.read(&path)? else { return Ok(Found::Nothing) };
        match Save::decode(&seen.bytes) {
            // The folder decides, so that a user may rename a step.
            Ok(save) => Ok(Found::Save(Box::new(Save { tag: tag.into(), ..save }), seen)),
            Err(Unreadable::TooNew(version)) => Err(Error::Failed(format!(
                "{} has version {version} of the format; a newer Forebay reads it",
                self.storage.url(&path)
            ))),
            Err(Unreadable::Malformed) => {
                let names = self.storage.list(&self.tag_folder(tag))?;
                let has_saves = names.iter().any(|(name, _)| SaveId::parse(name).is_some());
                let is_ours = has_saves || self.layout == Layout::Plain;
                Ok(if is_ours { Found::Damaged(seen) } else { Found::Foreign })
            }
        }
    }

    /// The save that a tag's manifest names.
    pub fn committed(&self, tag: &str) -> Result<Option<Save>> {
        Ok(if let Found::Save(save, _) = self.find(tag)? { Some(*save) } else { None })
    }

    pub fn catalog(&self) -> Result<Catalog> {
        let mut tags = self.tags()?;
        let mut catalog = Catalog::default();
        loop {
            let found = in_parallel(&tags, self.storage.parallelism(), |tag| self.find(tag))?;
            let has_gaps = found.iter().any(|it| matches!(it, Found::Nothing));
            for (tag, found) in tags.iter().zip(found) {
                match found {
                    Found::Save(save, _) => catalog.saves.push(*save),
                    Found::Damaged(_) => {
                        let url = self.storage.url(&self.manifest_path(tag));
                        catalog.damaged.push((tag.clone(), format!("{url} is damaged")));
                    }
                    Found::Nothing | Found::Foreign => {}
                }
            }
            // A live job may have pruned a step since the listing, which then lacks its successor.
            if !has_gaps || !catalog.saves.is_empty() {
                break;
            }
            let before = std::mem::replace(&mut tags, self.tags()?);
            if before == tags && !self.has_any(&tags)? {
                break;
            }
            catalog = Catalog::default();
        }
        if self.layout == Layout::Plain && !catalog.saves.is_empty() {
            // Plain files are the user's to delete.
            let there: HashSet<_> = self.storage.list("")?.into_iter().map(|it| it.0).collect();
            let is_there = |tag: &str| tag.split('/').next().is_some_and(|it| there.contains(it));
            catalog.saves.retain(|save| !save.is_published || is_there(&save.tag));
        }
        catalog.saves.sort_by(|a, b| (b.id, &b.tag).cmp(&(a.id, &a.tag)));
        Ok(catalog)
    }

    fn has_any(&self, tags: &[String]) -> Result<bool> {
        let found = in_parallel(tags, self.storage.parallelism(), |tag| self.committed(tag))?;
        Ok(found.iter().any(Option::is_some))
    }

    /// Adds to the `committed` saves those that only memory tiers and receipts make whole.
    pub fn candidates(&self, committed: Vec<Save>, held: Vec<Held>) -> Result<Vec<Candidate>> {
        let mut by_id: BTreeMap<SaveId, Vec<Held>> = BTreeMap::new();
        held.into_iter().for_each(|it| by_id.entry(it.save.id).or_default().push(it));
        let mut found = Vec::new();
        for (id, held) in by_id {
            let first = &held[0];
            // One that was committed and is no longer has been deleted on purpose.
            if held.iter().any(|it| it.was_committed)
                || committed.iter().any(|it| it.tag == first.save.tag && it.id >= id)
                || !self.knows(Claim::of(id))?
            {
                continue;
            }
            let parts: BTreeMap<_, _> =
                held.iter().flat_map(|it| &it.save.parts).map(|it| (it.rank, it)).collect();
            let parts = in_parallel(0..first.save.ranks, self.storage.parallelism(), |rank| {
                match parts.get(&rank) {
                    Some(&part) => Ok(Some(part.clone())),
                    None => self.receipt(&first.save, rank),
                }
            })?;
            if let Some(parts) = parts.into_iter().collect() {
                let save = Save { parts, ..first.save.clone() };
                found.push(Candidate { save, is_committed: false, is_owed: first.is_owed });
            }
        }
        found.extend(committed.into_iter().map(Candidate::committed));
        found.sort_by_key(|it| Reverse(it.save.id));
        Ok(found)
    }

    /// The tag that the file `latest` names.
    pub fn latest(&self) -> Result<Option<String>> {
        let seen = self.storage.read(LATEST)?;
        Ok(seen.map(|it| String::from_utf8_lossy(&it.bytes).trim().into()))
    }

    /// The files in a folder that some other program wrote, as a save.
    pub fn plain(&self, tag: &str) -> Result<Option<Candidate>> {
        let names = if is_inside(tag) { self.storage.list(tag)? } else { Vec::new() };
        let file = |(name, _)| File { name: format!("{tag}/{name}"), size: 0, crc32: 0 };
        let files: Vec<_> = names.into_iter().filter(|it| !it.1).map(file).collect();
        let (is_empty, parts) = (files.is_empty(), vec![Part { files, ..Part::default() }]);
        let save = Save { tag: tag.into(), ranks: 1, is_published: true, parts, ..Save::default() };
        Ok((!is_empty).then(|| Candidate::committed(save)))
    }
}
