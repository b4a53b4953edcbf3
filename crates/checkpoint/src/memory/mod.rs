//! The memory tier: files in tmpfs, which outlive the process that wrote them.
//!
//! Each rank of each job has a [`Session`], a folder through which it talks to its persister. All
//! that either needs is in files there, so either may be killed and replaced at any moment.

mod buffer;
mod session;
mod tier;

pub use buffer::Buffer;
pub use session::Held;
pub(crate) use session::{Job, Requests, Session, Setup, Status, Trouble, Work};
pub(crate) use tier::Tier;
