//! What the persisters of one job tell each other through the store.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Claim, OWN_FOLDER, Site};
use crate::error::Result;
use crate::manifest::SaveId;

/// How a job's last save ended.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Outcome {
    pub sequence: u64,
    pub failure: Option<String>,
}

fn progress_path(claim: Claim) -> String {
    format!("{OWN_FOLDER}/progress-{}", claim.generation)
}

fn pulse_path(id: SaveId) -> String {
    format!("{OWN_FOLDER}/pulse-{}", id.generation)
}

impl Site<'_> {
    /// Tells the job's other persisters that this save is wanted now, and is being worked on.
    pub fn send_pulse(&self, id: SaveId) -> Result<()> {
        let unique = getrandom::u64().expect("the system has random numbers");
        self.storage.write(&pulse_path(id), format!("{} {unique}", id.sequence).into())
    }

    /// The job's last pulse, if it is for this save or a later one.
    pub fn pulse(&self, id: SaveId) -> Result<Option<Bytes>> {
        let sequence = |text: &[u8]| str::from_utf8(text).ok()?.split(' ').next()?.parse().ok();
        let text = self.storage.read(&pulse_path(id))?.map(|it| it.bytes);
        Ok(text.filter(|text| sequence(text) >= Some(id.sequence)))
    }

    /// Rank 0 tells the others, who could not tell a pruned save from one that is still to come.
    pub fn announce(&self, claim: Claim, outcome: &Outcome) -> Result<()> {
        let text = serde_json::to_vec(outcome).expect("every key is text");
        self.storage.write(&progress_path(claim), text.into())
    }

    pub fn announced(&self, claim: Claim) -> Result<Option<Outcome>> {
        let seen = self.storage.read(&progress_path(claim))?;
        Ok(seen.and_then(|it| serde_json::from_slice(&it.bytes).ok()))
    }
}
