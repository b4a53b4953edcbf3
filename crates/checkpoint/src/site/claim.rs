//! Generations: each job that saves takes the location over from the one before.

use serde::{Deserialize, Serialize};

use super::{OWN_FOLDER, Site};
use crate::error::{Error, Result};
use crate::manifest::SaveId;

const PREFIX: &str = "generation-";

/// A job's right to save at a location.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    /// Higher than that of any job before.
    pub generation: u32,
    /// Random.
    pub token: u32,
}

impl Claim {
    /// The id of this job's save.
    pub fn id(self, sequence: u64) -> SaveId {
        SaveId { generation: self.generation, sequence, token: self.token }
    }

    pub(crate) fn of(id: SaveId) -> Self {
        Self { generation: id.generation, token: id.token }
    }

    fn text(self) -> String {
        format!("{:08x}\n", self.token)
    }
}

fn path(generation: u32) -> String {
    format!("{OWN_FOLDER}/{PREFIX}{generation}")
}

impl Site<'_> {
    pub fn claim(&self) -> Result<Claim> {
        let names = self.storage.list(OWN_FOLDER)?;
        let claimed = names.iter().filter_map(|(name, _)| name.strip_prefix(PREFIX)?.parse().ok());
        // Steps may have been copied here without the claims.
        let saved = self.catalog()?.saves.into_iter().map(|save| save.id.generation);
        let token = getrandom::u32().expect("the system has random numbers");
        for generation in (claimed.chain(saved).max().unwrap_or(0)..u32::MAX).map(|it| it + 1) {
            let claim = Claim { generation, token };
            // Looked at first, as some stores have no conditions. Looked at again, as a request that
            // was repeated finds its own file in the way.
            if self.storage.open(&path(generation))?.is_none() {
                self.storage.write_if(&path(generation), claim.text().into(), None)?;
            }
            if self.knows(claim)? {
                return Ok(claim);
            }
        }
        Err(Error::Failed(format!("{} has no generation left", self.storage.url(""))))
    }

    /// False once the location has been deleted.
    pub fn knows(&self, claim: Claim) -> Result<bool> {
        Ok(self.storage.read(&path(claim.generation))?.is_some_and(|it| it.bytes == claim.text()))
    }

    /// Whether a later job has claimed the location.
    pub fn is_taken_from(&self, claim: Claim) -> Result<bool> {
        Ok(self.storage.open(&path(claim.generation.saturating_add(1)))?.is_some())
    }
}
