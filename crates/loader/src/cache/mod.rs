//! Keeps fully decoded images in memory. It fills as the first epoch goes, and never evicts.

mod arena;
mod budget;

use arena::Arena;
use budget::{RankMemory, Reservation};
use forebay_image::{Size, View};
use forebay_store::Stop;

use crate::{Error, Options, Sources, Survey};

/// Whether decoded pixels are kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheMode {
    /// Never.
    Off,
    /// If the dataset fits a quarter of this rank's memory.
    Auto,
    /// Always; it is an error if the dataset cannot fit.
    On,
}

/// What was decided about the cache, and how full it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct CacheReport {
    /// Whether pixels are kept.
    pub enabled: bool,
    /// The bytes held now.
    pub bytes: usize,
    /// The estimate for the whole dataset; zero if no cache was considered.
    pub needed: usize,
    /// The most that this cache was allowed.
    pub allowed: usize,
}

#[derive(Default)]
pub(crate) struct DecodedCache {
    arena: Option<(Arena, Reservation)>,
    needed: usize,
    allowed: usize,
}

impl DecodedCache {
    pub fn plan(
        sources: &Sources,
        ranks: usize,
        options: &Options,
        stop: &Stop,
    ) -> Result<Self, Error> {
        let insists = options.decoded_cache == CacheMode::On;
        if insists && options.fast_decode {
            let cause = "decoded_cache=True keeps exact pixels, so it rules out decode=\"fast\"";
            return Err(Error::Invalid(cause.into()));
        }
        let is_useful = options.wanted.needs_images() && !options.fast_decode && sources.len() > 0;
        if options.decoded_cache == CacheMode::Off || !is_useful {
            return Ok(Self::default());
        }
        // Each rank keeps only the samples that are at home with it.
        let mut needed = Arena::overhead(sources.len(), ranks);
        for dataset in sources.datasets() {
            needed = needed.saturating_add(Survey::of(dataset, stop)?.decoded_bytes() / ranks);
        }
        let memory = RankMemory::measure(options.local_ranks.get());
        let allowed = if insists { memory.utmost_share() } else { memory.automatic_share() };
        if needed <= allowed {
            // The estimate may be low. Whatever does not fit is decoded each time.
            let bytes = allowed.min(needed + needed / 2);
            let arena = Some((Arena::new(sources.len(), bytes)?, Reservation::new(bytes)));
            Ok(Self { arena, needed, allowed })
        } else if insists {
            let cause = format!("this rank can spare {allowed}; pass decoded_cache=\"auto\"");
            let cause = std::io::Error::other(cause);
            Err(Error::Memory { bytes: needed, purpose: "the decoded cache", cause })
        } else {
            Ok(Self { arena: None, needed, allowed })
        }
    }

    fn arena(&self) -> Option<&Arena> {
        self.arena.as_ref().map(|(arena, _)| arena)
    }

    pub fn get(&self, sample: usize) -> Option<View<'_, u8>> {
        self.arena()?.get(sample)
    }

    pub fn has_room_for(&self, size: Size) -> bool {
        self.arena().is_some_and(|arena| arena.has_room_for(size))
    }

    pub fn insert(&self, sample: usize, image: View<u8>) {
        if let Some(arena) = self.arena() {
            arena.insert(sample, image);
        }
    }

    pub fn report(&self) -> CacheReport {
        let (enabled, bytes) = (self.arena.is_some(), self.arena().map_or(0, Arena::used));
        CacheReport { enabled, bytes, needed: self.needed, allowed: self.allowed }
    }
}
