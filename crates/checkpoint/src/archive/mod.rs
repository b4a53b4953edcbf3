//! PyTorch's zip archive: uncompressed records, each at a multiple of 64 bytes.
//!
//! Ours always have zip64's fields, so that large tensors take no path of their own, and nothing
//! lies between a record and the next header, so that the directory alone tells where each starts.

mod directory;
#[cfg(any(test, feature = "fuzz"))]
pub mod exercise;
mod read;
mod write;

pub use read::Archive;
pub(crate) use read::Source;
pub(crate) use write::Blueprint;

const LOCAL_HEADER: u32 = 0x0403_4b50;
const DIRECTORY_HEADER: u32 = 0x0201_4b50;
const END: u32 = 0x0605_4b50;
const END_64: u32 = 0x0606_4b50;
const END_64_LOCATOR: u32 = 0x0706_4b50;
/// The extra field that holds what does not fit 32 bits.
const ZIP_64: u16 = 1;
/// The comment that marks our archives, with the version of their layout.
const COMMENT: &[u8] = b"forebay 1";

/// The record that `torch.load` unpickles.
pub const PICKLE: &str = "data.pkl";
/// The whole pickle of a part that leaves out storages of rank 0's, whose [`PICKLE`] has tensors
/// on the meta device in their place.
pub const BORROWING_PICKLE: &str = "borrowing.pkl";

/// Where a record's bytes lie.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Record {
    start: usize,
    len: usize,
    crc: u32,
}

#[cfg(test)]
mod tests;
