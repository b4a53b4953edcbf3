//! Opens a source: lists it, and takes its index from the node cache or builds it.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use forebay_store::{
    BlobWriter, Cache, Catalog, Key, KeyHasher, Location, Source, Stop, Stores, is_url,
};
use forebay_tiers::Config;

use crate::discover::discover;
use crate::error::{Fault, Outcome};
use crate::formats::{self, Build, embedded};
use crate::index::{Index, IndexWriter};
use crate::{Cut, Dataset, Error, Format, Opened};

/// Cached indexes are only for the code that wrote them. Raise the number when their content changes.
const INDEXER: (&str, u32) = (env!("CARGO_PKG_VERSION"), 3);

/// What to open.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// A folder, or files and patterns of one format.
    pub sources: Vec<OsString>,
    /// Overrides the detected format.
    pub format: Option<Format>,
    /// Files that describe the samples in the source.
    pub annotations: Vec<OsString>,
    /// Fixes the labels.
    pub classes: Option<Vec<String>>,
    /// For the format of tokens.
    pub cut: Option<Cut>,
    /// Whether samples go through the node cache. By default remote ones do.
    pub cache: Option<bool>,
    /// Promises that samples are read in order, so that embedded ones need not fit the cache.
    pub in_order: bool,
}

struct Opening<'a> {
    request: &'a Request,
    sources: Vec<Location>,
    annotations: Vec<Location>,
    stores: Arc<Stores>,
    cache: Option<Arc<Cache>>,
    wants_cache: Option<bool>,
    stop: &'a Stop,
}

impl Dataset {
    /// Lists the source again, and builds its index unless the cache has it.
    pub fn open(request: &Request, stop: &Stop) -> Result<Self, Error> {
        let stores = Arc::new(Stores::new(Config::load()?));
        let locate = |names: &[OsString]| {
            names.iter().map(|it| stores.locate(it)).collect::<Result<Vec<_>, _>>()
        };
        let (sources, annotations) = (locate(&request.sources)?, locate(&request.annotations)?);
        let url = sources
            .first()
            .ok_or(Error::Invalid("the list of sources is empty".into()))?
            .to_string();
        let wants_cache =
            request.cache.or(stores.volume(&request.sources[0]).and_then(|it| it.cache));
        let (cache, no_cache) = match Cache::open(&stores.config) {
            Ok(cache) => (Some(Arc::new(cache)), None),
            Err(error) => (None, Some(error.to_string())),
        };
        let opening = Opening { request, sources, annotations, stores, cache, wants_cache, stop };
        // The readers of some formats panic on damaged files.
        let index = catch_unwind(AssertUnwindSafe(|| opening.index())).unwrap_or_else(|_| {
            Err(Fault::Bad("it made its reader crash, so it is likely damaged".into()))
        });
        let index = Arc::new(index.map_err(|fault| fault.of(&url))?);

        let has_urls = || (0..index.object_count()).any(|it| is_url(index.object_name(it)));
        let is_embedded = index.meta.is_embedded;
        let is_slow =
            is_embedded || wants_cache == Some(true) || index.root.is_remote() || has_urls();
        let cache =
            opening.cache.filter(|_| is_slow && (is_embedded || wants_cache != Some(false)));
        let keys =
            (0..index.object_count()).filter_map(|it| index.object(it).ok()).map(|it| it.key());
        let opened = Opened {
            _hold: cache.as_ref().and_then(|cache| cache.hold(keys)),
            warnings: index
                .meta
                .warnings
                .iter()
                .cloned()
                .chain(no_cache.filter(|_| is_slow))
                .collect(),
            unpacker: embedded::Unpacker::new(request.in_order),
            source: Source::new(index.clone(), is_slow, cache),
            index,
            url,
        };
        let dataset = Self { opened: Arc::new(opened), selection: None };
        if is_embedded && !request.in_order {
            let bytes = dataset.rows().map(|row| dataset.size(row)).sum();
            embedded::check_fit(bytes, dataset.source().cache())
                .map_err(|it| it.of(dataset.url()))?;
        }
        Ok(dataset)
    }
}

fn now() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_nanos())
}

impl Opening<'_> {
    /// Processes take turns. The note that each leaves says when it began to list, which index it
    /// arrived at, and how far above the source its root lies. A listing that began after this call
    /// did is as good as its own, so of ranks that open at once, one builds and one more lists.
    fn index(&self) -> Outcome<Index> {
        let called = now();
        let names = |list: &[Location]| -> Vec<_> {
            list.iter().map(|it| KeyHasher::of(it.identity())).collect()
        };
        let Request { format, classes, cut, .. } = self.request;
        let name = KeyHasher::of((
            INDEXER,
            names(&self.sources),
            names(&self.annotations),
            format,
            classes,
            cut,
        ));
        let turn = self.cache.as_ref().and_then(|cache| cache.turn(name, self.stop));
        let note = turn.as_ref().and_then(|turn| Note::parse(&turn.note()));
        if let Some(note) = note.as_ref().filter(|note| (called..now()).contains(&note.listed)) {
            let root = (0..note.levels_up).fold(self.sources[0].clone(), |it, _| it.parent());
            if let Some(index) = self.cached(note.signature, root) {
                return Ok(index);
            }
        }

        let listed = now();
        let found = discover(&self.sources, &self.annotations, *format, self.stop)?;
        let signature = KeyHasher::of((name, found.signature()));
        let index = match self.cached(signature, found.root.clone()) {
            Some(index) if self.is_current(&index)? => index,
            _ => {
                let cache = self.cache.as_deref();
                let mut build = Build {
                    found: &found,
                    classes: classes.as_deref(),
                    cut: *cut,
                    stores: &self.stores,
                    cache,
                    is_slow: found.root.is_remote() || self.wants_cache == Some(true),
                    fills_cache: self.wants_cache != Some(false),
                    in_order: self.request.in_order,
                    stop: self.stop,
                    writer: IndexWriter::new(BlobWriter::new(cache, signature)),
                };
                let meta = formats::build(&mut build)?;
                self.read(build.writer.finish(&meta)?, signature, found.root.clone())?
            }
        };
        if let (Some(turn), Some(cache)) = (turn, &self.cache) {
            if let Some(old) = note.filter(|note| note.signature != signature) {
                cache.forget_blob(old.signature);
            }
            let levels_up = self.sources[0].below(&found.root).map_or(0, |it| it.iter().count());
            let _ = turn.leave_note(&format!("{listed} {signature} {levels_up}"));
        }
        Ok(index)
    }

    fn cached(&self, signature: Key, root: Location) -> Option<Index> {
        self.read(self.cache.as_ref()?.blob(signature)?, signature, root).ok()
    }

    fn read(&self, blob: forebay_store::Blob, signature: Key, root: Location) -> Outcome<Index> {
        let mut index = Index::read(blob, root, self.stores.clone(), signature)?;
        if let Some(root) = &index.meta.root {
            index.root = self.stores.locate(root.as_ref())?;
        }
        Ok(index)
    }

    fn is_current(&self, index: &Index) -> Outcome<bool> {
        if !index.meta.names_files {
            return Ok(true);
        }
        let files = (0..index.object_count()).map(|number| index.location(number));
        let now = Location::stat_all(&files.collect::<Result<Vec<_>, _>>()?, self.stop)?;
        Ok((0..)
            .zip(now)
            .all(|(number, now)| now.unwrap_or_default() == index.size_and_version(number)))
    }
}

struct Note {
    listed: u128,
    signature: Key,
    levels_up: usize,
}

impl Note {
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let (listed, signature) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(Self { listed, signature, levels_up: words.next()?.parse().ok()? })
    }
}
