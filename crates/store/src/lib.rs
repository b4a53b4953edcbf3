//! One way to name, list, read and write storage, local or remote.
//!
//! A [`Location`] names a place. Listing it gives [`Object`]s, each with a version, and every read
//! is conditional on that version, so bytes are never stale or mixed. A [`Source`] reads pieces of
//! many objects through the node [`Cache`], and a [`Prefetcher`] fetches them ahead of need.
//!
//! The interface blocks. Remote requests run on a runtime that each process starts on first use, so
//! everything keeps working after `fork`.

mod browse;
mod cache;
mod error;
mod list;
mod location;
mod object;
mod prefetch;
mod process;
mod remote;
mod source;
mod stop;
mod stream;

pub use browse::{Entry, Pages};
pub use bytes::Bytes;
pub use cache::{Blob, BlobWriter, CELL, Cache, CacheStatus, Hold, Key, KeyHasher, Turn};
pub use error::{Error, Kind};
pub use list::{File, Folder, Listing, Wanted, expand};
pub use location::{Location, Stores, is_url, split_remote_scheme, split_scheme};
pub use object::{Object, Version};
pub use prefetch::{Order, Planned, Prefetcher};
pub use process::{PerProcess, thread_pool};
pub use remote::Bucket;
pub use source::{Catalog, Piece, Reader, Source};
pub use stop::Stop;
pub use stream::Stream;
