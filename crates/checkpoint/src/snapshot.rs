//! One archive on its way from a trainer's tensors into a buffer of the memory tier.
//!
//! The storages are taken in any order and in any number of rounds. Before the snapshot has a
//! buffer, taking one only sums it, which is how a rank finds out what it may leave to rank 0.

use std::convert::Infallible;
use std::ops::Range;

use bytes::Bytes;
use forebay_tiers::in_parallel;
use twox_hash::XxHash3_128;

use crate::archive::{BORROWING_PICKLE, Blueprint, PICKLE};
use crate::copy::{Piece, Sum, threads_for};
use crate::memory::Buffer;
use crate::pickle::{Kept, Pickler};
use crate::tensor::Dtype;

/// Divides the size of every type of element.
const LARGEST_ELEMENT: usize = 16;

/// The state of a job, as a pickle and the storages that it names.
pub struct Snapshot {
    pickler: Pickler,
    storages: Vec<Stored>,
    wants_digests: bool,
    threads: usize,
    plan: Option<Plan>,
    buffer: Option<Buffer>,
}

struct Stored {
    key: String,
    /// The part of the storage that its views use.
    range: Range<usize>,
    dtype: Option<&'static Dtype>,
    sum: Sum,
    is_borrowed: bool,
}

struct Plan {
    blueprint: Blueprint,
    /// The records in front of the storages.
    preamble: Vec<Bytes>,
    pickle_digest: u128,
}

/// A finished file.
pub struct Sealed {
    pub(crate) buffer: Buffer,
    pub(crate) size: usize,
    pub(crate) crc: u32,
    /// Equal for equal states, if digests were asked for.
    pub(crate) content: Option<u128>,
}

impl Snapshot {
    /// The pickler's tensors number their storages from zero to `count`, and lie within them.
    /// `whole` adds the keys and sizes of storages that only embedded pickles name.
    pub fn new(
        pickler: Pickler,
        count: usize,
        whole: Vec<(String, usize)>,
        wants_digests: bool,
        threads: usize,
    ) -> Self {
        let mut used: Vec<Option<(Range<usize>, Option<&Dtype>)>> = vec![None; count];
        for (_, view) in &pickler.views {
            let extent = view.extent().unwrap_or_default();
            let start = extent.start / LARGEST_ELEMENT * LARGEST_ELEMENT;
            let own = (start..extent.end, Some(view.dtype));
            let (range, dtype) = used[view.storage].get_or_insert(own);
            *range = start.min(range.start)..extent.end.max(range.end);
            *dtype = dtype.filter(|dtype| *dtype == view.dtype);
        }
        let viewed = used.into_iter().enumerate().map(|(key, used)| (key.to_string(), used));
        let whole = whole.into_iter().map(|(key, len)| (key, Some((0..len, None))));
        let stored = |(key, used): (_, Option<_>)| {
            let (range, dtype) = used.unwrap_or_default();
            Stored { key, range, dtype, sum: Sum::default(), is_borrowed: false }
        };
        let storages = viewed.chain(whole).map(stored).collect();
        Self { pickler, storages, wants_digests, threads, plan: None, buffer: None }
    }

    /// The bytes of a storage that are to be taken; none if they are left to rank 0.
    pub fn wanted(&self, storage: usize) -> Option<Range<usize>> {
        Some(&self.storages[storage]).filter(|it| !it.is_borrowed).map(|it| it.range.clone())
    }

    /// Takes pieces: each a storage, an offset in its wanted range and the bytes there, in the
    /// order of these two. Offsets are multiples of [`crate::PIECE`].
    pub fn take(&mut self, given: &[(usize, usize, &[u8])]) {
        let mut places: Vec<_> = self.storages.iter().map(|_| None).collect();
        if let (Some(plan), Some(buffer)) = (&self.plan, &mut self.buffer) {
            let kept = places.iter_mut().zip(&self.storages).filter(|it| !it.1.is_borrowed);
            let own = plan.blueprint.places(buffer).skip(plan.preamble.len());
            kept.zip(own).for_each(|((place, _), own)| *place = Some(own));
        }
        let mut pieces = Vec::new();
        for &(record, offset, bytes) in given {
            let after = self.storages[record].range.len() - offset - bytes.len();
            let to = places[record].as_mut().and_then(|rest: &mut &mut [u8]| {
                let own = rest.split_off_mut(..rest.len() - after)?;
                let passed = own.len() - bytes.len();
                Some(&mut own[passed..])
            });
            let whole = Piece { record, offset, len: bytes.len(), after, to };
            pieces.extend(whole.split().map(|it| (&bytes[it.offset - offset..][..it.len], it)));
        }
        let threads = threads_for(given.iter().map(|it| it.2.len()).sum(), self.threads);
        let Ok(sums) = in_parallel(pieces, threads, |(from, piece)| {
            Ok::<_, Infallible>((piece.record, piece.take_from(from, self.wants_digests)))
        });
        sums.into_iter().for_each(|(storage, sum)| self.storages[storage].sum.add(sum));
    }

    /// The digest of every storage; zero for one that was not taken yet.
    pub fn digests(&self) -> Vec<u8> {
        self.storages.iter().flat_map(|it| it.sum.digest.to_le_bytes()).collect()
    }

    /// Leaves out each storage whose digest is that of rank 0's in the same place.
    pub fn borrow(&mut self, digests: &[u8]) {
        let viewed = self.pickler.views.iter().map(|(_, view)| view.storage + 1).max();
        for (own, theirs) in
            self.storages.iter_mut().zip(digests.chunks(16)).take(viewed.unwrap_or(0))
        {
            own.is_borrowed |= own.sum.digest != 0 && own.sum.digest.to_le_bytes() == theirs;
        }
    }

    /// Settles what the archive holds, and returns its size.
    pub fn plan(&mut self) -> usize {
        let pickle = |leaves_out: bool| {
            Bytes::from(self.pickler.finish(|storage| {
                let Stored { range, dtype, is_borrowed, .. } = &self.storages[storage];
                let (is_typed, is_left_out) = (dtype.is_some(), leaves_out && *is_borrowed);
                Kept { skipped: range.start, len: range.len(), is_typed, is_left_out }
            }))
        };
        let whole = pickle(false);
        let pickle_digest = XxHash3_128::oneshot(&whole);
        let mut preamble = match self.storages.iter().any(|it| it.is_borrowed) {
            true => vec![(PICKLE, pickle(true)), (BORROWING_PICKLE, whole)],
            false => vec![(PICKLE, whole)],
        };
        let order = if cfg!(target_endian = "big") { "big" } else { "little" };
        preamble.extend([("byteorder", order.into()), ("version", "3\n".into())]);
        let kept = self.storages.iter().filter(|it| !it.is_borrowed);
        let blueprint = Blueprint::new(
            (preamble.iter().map(|(name, bytes)| (name.to_string(), bytes.len())))
                .chain(kept.map(|it| (format!("data/{}", it.key), it.range.len()))),
        );
        let preamble = preamble.into_iter().map(|(_, bytes)| bytes).collect();
        self.plan.insert(Plan { blueprint, preamble, pickle_digest }).blueprint.size
    }

    /// From now on taking copies too, and every wanted storage must be taken once more.
    pub fn place(&mut self, buffer: Buffer) {
        self.storages
            .iter_mut()
            .filter(|it| !it.is_borrowed)
            .for_each(|it| it.sum = Sum::default());
        self.buffer = Some(buffer);
    }

    /// None unless it was planned and placed.
    pub fn seal(&mut self) -> Option<Sealed> {
        let (Plan { blueprint, preamble, pickle_digest }, mut buffer) =
            (self.plan.take()?, self.buffer.take()?);
        preamble
            .iter()
            .zip(blueprint.places(&mut buffer))
            .for_each(|(it, to)| to.copy_from_slice(it));
        let kept = self.storages.iter().filter(|it| !it.is_borrowed).map(|it| it.sum.crc);
        let crc = blueprint
            .finish(&mut buffer, preamble.iter().map(|it| crc32fast::hash(it)).chain(kept));
        let content =
            self.wants_digests.then(|| pickle_digest ^ XxHash3_128::oneshot(&self.digests()));
        Some(Sealed { buffer, size: blueprint.size, crc, content })
    }
}

impl Sealed {
    /// A file that is no archive. `buffer` has room for it.
    pub fn of_bytes(bytes: &[u8], mut buffer: Buffer) -> Self {
        buffer[..bytes.len()].copy_from_slice(bytes);
        Self { buffer, size: bytes.len(), crc: crc32fast::hash(bytes), content: None }
    }
}
