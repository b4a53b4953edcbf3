//! A location in a store, and the protocol by which saves enter and leave it.
//!
//! ```text
//! _forebay/generation-G         a job's claim
//! _forebay/progress-G           how its last save ended, for its other ranks
//! _forebay/pulse-G              which save its persisters are working on
//! TAG/SAVE-ID/FILE              never changed
//! TAG/SAVE-ID/rank-R.receipt    written once the rank's files are durable
//! TAG/manifest.json             written once all receipts are there; it names one save
//! ```
//!
//! `TAG` is `step-N`. Where files must have plain names, it is `_forebay/tags/TAG`, and a committed
//! save is then published under those names.

mod catalog;
mod claim;
mod commit;
mod peers;
mod prune;
mod publish;

pub use catalog::{Candidate, Catalog, Damage};
pub use claim::Claim;
pub(crate) use peers::Outcome;
pub use prune::Retention;
use serde::{Deserialize, Serialize};

use crate::manifest::Save;
use crate::storage::Storage;

/// Not hidden, so that `rm -r run/*` takes it along.
pub(crate) const OWN_FOLDER: &str = "_forebay";
const TAGS_FOLDER: &str = "_forebay/tags";
const STEP_PREFIX: &str = "step-";

/// Where the files of a save lie.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// Tags are step numbers, and files stay where they were committed.
    Steps,
    /// Files end up under their plain names, where other tools expect them.
    Plain,
}

#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub storage: &'a dyn Storage,
    pub layout: Layout,
}

impl Site<'_> {
    fn tag_folder(&self, tag: &str) -> String {
        match self.layout {
            Layout::Steps => format!("{STEP_PREFIX}{tag}"),
            Layout::Plain => {
                format!("{TAGS_FOLDER}/{}", tag.replace('%', "%25").replace('/', "%2F"))
            }
        }
    }

    /// Those that have a folder, committed or not.
    fn tags(&self) -> crate::error::Result<Vec<String>> {
        let tag = |name: &str| match self.layout {
            Layout::Steps => Some(name.strip_prefix(STEP_PREFIX)?.parse::<u64>().ok()?.to_string()),
            Layout::Plain => Some(name.replace("%2F", "/").replace("%25", "%")),
        };
        let above = if self.layout == Layout::Steps { "" } else { TAGS_FOLDER };
        let folders = self.storage.list(above)?.into_iter().filter(|(_, is_folder)| *is_folder);
        let is_own = |tag: &String, name: &str| self.tag_folder(tag).ends_with(name);
        Ok(folders.filter_map(|(name, _)| tag(&name).filter(|it| is_own(it, &name))).collect())
    }

    fn manifest_path(&self, tag: &str) -> String {
        format!("{}/manifest.json", self.tag_folder(tag))
    }

    fn save_folder(&self, save: &Save) -> String {
        format!("{}/{}", self.tag_folder(&save.tag), save.id)
    }

    /// Where a file of this save lies by now.
    pub fn file_path(&self, save: &Save, name: &str) -> String {
        if save.is_published { name.into() } else { format!("{}/{name}", self.save_folder(save)) }
    }
}

#[cfg(test)]
mod tests;
