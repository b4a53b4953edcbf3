//! Checkpoints: named files that are committed under a tag.
//!
//! A trainer's [`Writer`] takes a [`Snapshot`] of its state into the memory tier, and returns. A
//! process of its own, which runs [`persist`], writes that to the store, where rank 0's persister
//! commits it once every rank's part is there. A [`Run`] finds the newest whole save in either
//! place, and opens its files as [`Archive`]s.
//!
//! Both tiers hold PyTorch's zip format, so persisting is a plain copy.

mod archive;
mod copy;
mod cursor;
mod error;
mod export;
mod manifest;
mod memory;
mod persister;
pub mod pickle;
mod run;
mod site;
mod snapshot;
mod storage;
mod supervisor;
mod tensor;
mod versions;
mod writer;

pub use archive::Archive;
#[cfg(any(test, feature = "fuzz"))]
pub use archive::exercise;
pub use copy::PIECE;
pub use error::Error;
pub use export::Export;
pub use manifest::{File, Part, Save, SaveId, is_inside};
pub use memory::{Buffer, Held};
pub use persister::persist;
pub use run::Run;
pub use site::{Candidate, Claim, Damage, Layout, Retention};
pub use snapshot::{Sealed, Snapshot};
pub use supervisor::Launcher;
pub use tensor::{DTYPES, Dtype, View};
pub use writer::{Options, Writer};
