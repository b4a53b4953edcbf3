//! Gives the files of a committed save the plain names that other tools expect.

use forebay_tiers::in_parallel;

use super::catalog::Found;
use super::{Claim, Site};
use crate::error::Result;
use crate::manifest::Save;

/// DeepSpeed's file that names the tag to resume from.
pub(super) const LATEST: &str = "latest";

impl Save {
    /// The plain files that are this tag's alone, those that it has replaced included.
    pub(super) fn plain_names(&self) -> impl Iterator<Item = &String> {
        let names = self.files().map(|file| &file.name).chain(&self.stale);
        names.filter(|name| std::path::Path::new(name).starts_with(&self.tag))
    }
}

impl Site<'_> {
    /// A crash at any moment leaves `latest` naming a whole save.
    pub fn publish(&self, save: &Save, is_newest: bool) -> Result<()> {
        let Found::Save(found, seen) = self.find(&save.tag)? else { return Ok(()) };
        if found.id != save.id || found.is_published {
            return Ok(());
        }
        // A tag is just a relative path, so the committed files can stand in while the plain ones
        // are a mixture.
        let stand_in = format!("{}/{}", self.save_folder(save), save.tag);
        let stands_for_tag = format!("{}/", self.tag_folder(&save.tag));
        let is_named =
            self.latest()?.is_some_and(|it| it == save.tag || it.starts_with(&stands_for_tag));
        if is_named {
            self.storage.write(LATEST, stand_in.into())?;
        }
        save.stale.iter().try_for_each(|name| self.storage.remove(name))?;
        let files: Vec<_> = save.files().collect();
        in_parallel(files, self.storage.parallelism(), |file| {
            self.storage.copy(&self.file_path(save, &file.name), &file.name, file.size)
        })?;
        if is_named || save.sets_latest && is_newest {
            self.storage.write(LATEST, save.tag.clone().into())?;
        }
        let published = Save { is_published: true, stale: Vec::new(), ..save.clone() };
        self.storage.write_if(&self.manifest_path(&save.tag), published.encode(), Some(&seen))?;
        Ok(())
    }

    /// Whether no later job has committed anything.
    pub fn is_newest(&self, save: &Save) -> Result<bool> {
        Ok(!self.is_taken_from(Claim::of(save.id))?
            || self.catalog()?.saves.iter().all(|it| it.id <= save.id))
    }
}
