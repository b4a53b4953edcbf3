//! The checkpoints of one location as this node sees them: in its memory tier and in the store.

use std::path::PathBuf;
use std::time::Instant;

use forebay_store::{Location, Stop, Stores};
use forebay_tiers::{Checkpoints, Config};

use crate::archive::{Archive, Source};
use crate::error::{Error, Result};
use crate::manifest::File;
use crate::memory::{Held, Session, Tier};
use crate::site::{Candidate, Catalog, Claim, Damage, Layout, Site};
use crate::storage;
use crate::supervisor::Launcher;

/// A place that checkpoints are saved to.
#[derive(Clone)]
pub struct Run {
    /// Without any secret.
    pub url: String,
    /// How long things may take.
    pub times: Checkpoints,
    /// For work on memory.
    pub threads: usize,
    pub(crate) location: Location,
    pub(crate) layout: Layout,
    pub(crate) tier: Tier,
    pub(crate) launcher: Launcher,
    pub(crate) config_path: Option<PathBuf>,
}

impl Run {
    /// Touches nothing yet.
    pub fn open(
        url: &str,
        layout: Layout,
        config: Config,
        launcher: Launcher,
        threads: usize,
    ) -> Result<Self> {
        let (times, tier, config_path) =
            (config.checkpoints, Tier::new(&config), config.path.clone());
        let location = Stores::new(config).locate(url.as_ref())?;
        Ok(Self {
            url: location.to_string(),
            times,
            threads,
            location,
            layout,
            tier,
            launcher,
            config_path,
        })
    }

    pub(crate) fn with_site<T>(
        &self,
        stop: &Stop,
        work: impl FnOnce(Site) -> Result<T>,
    ) -> Result<T> {
        work(Site { storage: &*storage::at(&self.location, stop), layout: self.layout })
    }

    /// Takes the location over from whichever job had it.
    pub fn claim(&self, stop: &Stop) -> Result<Claim> {
        self.with_site(stop, |site| site.claim())
    }

    /// What this node's memory holds. Saves that nobody is persisting any more get a persister.
    pub fn survey(&self) -> Vec<Held> {
        self.adopt();
        self.sessions().flat_map(|(session, _)| session.held().collect::<Vec<_>>()).collect()
    }

    /// Every whole save, newest first, and the tags whose manifests are damaged. The surveys must
    /// have been made before, so that no save slips from memory to storage unseen.
    pub fn candidates(
        &self,
        held: Vec<Held>,
        stop: &Stop,
    ) -> Result<(Vec<Candidate>, Vec<Damage>)> {
        let Catalog { saves, damaged } = self.with_site(stop, |site| site.catalog())?;
        Ok((self.with_site(stop, |site| site.candidates(saves, held))?, damaged))
    }

    /// The tag that the file `latest` names.
    pub fn latest(&self, stop: &Stop) -> Result<Option<String>> {
        self.with_site(stop, |site| site.latest())
    }

    /// The files that some other program has written into a folder.
    pub fn plain(&self, tag: &str, stop: &Stop) -> Result<Option<Candidate>> {
        self.with_site(stop, |site| site.plain(tag))
    }

    /// The location itself or what lies at `path` below it, if that is a file.
    pub fn single_file(&self, path: &str, stop: &Stop) -> Result<Option<Archive>> {
        if self.location.join(path).stat(stop)?.is_none() {
            return Ok(None);
        }
        self.with_site(stop, |site| self.in_store(site, path, None, stop))
    }

    /// A file from the fastest tier that has it whole. It is verified, unless it is remote: that
    /// is checked as it is read.
    pub fn read(&self, candidate: &Candidate, name: &str, stop: &Stop) -> Result<Archive> {
        let save = &candidate.save;
        let (rank, file) = (save.parts.iter())
            .find_map(|part| Some((part.rank, part.files.iter().find(|it| it.name == name)?)))
            .ok_or_else(|| {
                Error::Failed(format!("{} of {} has no file {name}", save.tag, self.url))
            })?;
        let own = self.sessions().filter(|(_, claim)| *claim == Claim::of(save.id));
        let mut damage = None;
        if let Some(bytes) = own.filter_map(|(it, _)| it.open(save.id.sequence, name)).next() {
            let (url, source) = (format!("{name} in memory"), Source::Local(bytes));
            let archive = Archive::open(url, source, Some(file.crc32), self.threads, stop)?;
            match archive.verify(stop) {
                Ok(()) => return Ok(archive),
                Err(error) => damage = Some(error),
            }
        }
        self.with_site(stop, |site| {
            self.await_in_store(site, candidate.clone(), rank, file, damage, stop)
        })
    }

    /// Checks every byte of a committed file in the store.
    pub fn verify(&self, candidate: &Candidate, file: &File, stop: &Stop) -> Result<()> {
        self.with_site(stop, |site| {
            let path = site.file_path(&candidate.save, &file.name);
            let missing = || Error::Damaged(format!("{} is missing", site.storage.url(&path)));
            let archive = self.in_store(site, &path, Some(file), stop)?.ok_or_else(missing)?;
            if archive.is_remote() { archive.verify(stop) } else { Ok(()) }
        })
    }

    /// Another node's persister may still be writing the file, or publishing it.
    fn await_in_store(
        &self,
        site: Site,
        mut candidate: Candidate,
        rank: usize,
        file: &File,
        damage: Option<Error>,
        stop: &Stop,
    ) -> Result<Archive> {
        let start = Instant::now();
        loop {
            let save = &candidate.save;
            let path = site.file_path(save, &file.name);
            // Another program may rightly have replaced a plain file, which then vouches for itself.
            let expected = Some(file).filter(|_| !save.is_published);
            if let Some(archive) = self.in_store(site, &path, expected, stop)? {
                return Ok(archive);
            }
            let url = site.storage.url(&path);
            let missing = |cause: &str| Error::Damaged(format!("{url} is missing{cause}"));
            match site.committed(&save.tag)? {
                Some(now)
                    if now.id == save.id
                        && now.is_published == save.is_published
                        && candidate.is_committed =>
                {
                    return Err(missing(""));
                }
                Some(now) if now.id == save.id => candidate = Candidate::committed(now),
                _ if candidate.is_committed && save.id.generation == 0 => return Err(missing("")),
                now if candidate.is_committed || now.as_ref().is_some_and(|it| it.id > save.id) => {
                    return Err(Error::Gone(format!("{url} has just been pruned or replaced")));
                }
                _ if !candidate.is_owed || damage.is_some() => {
                    return Err(
                        damage.unwrap_or_else(|| missing(", and not in this node's memory"))
                    );
                }
                _ if stop.is_set() || start.elapsed() > self.times.outage => {
                    return Err(Error::Failed(format!(
                        "rank {rank}'s persister has not written {url}"
                    )));
                }
                _ => match site.failure(save, rank)? {
                    Some(cause) => return Err(missing(&format!(": {cause}"))),
                    None => std::thread::sleep(
                        start.elapsed().div_f32(8.0).min(self.times.outage / 300),
                    ),
                },
            }
        }
    }

    fn in_store(
        &self,
        site: Site,
        path: &str,
        expected: Option<&File>,
        stop: &Stop,
    ) -> Result<Option<Archive>> {
        let Some(source) = site.storage.open(path)? else { return Ok(None) };
        let (url, size) = (site.storage.url(path), source.size() as u64);
        if let Some(file) = expected.filter(|file| file.size != size) {
            return Err(Error::Damaged(format!(
                "{url} is damaged: it has {size} of {} bytes",
                file.size
            )));
        }
        let archive = Archive::open(url, source, expected.map(|it| it.crc32), self.threads, stop)?;
        if !archive.is_remote() {
            archive.verify(stop)?;
        }
        Ok(Some(archive))
    }

    fn sessions(&self) -> impl Iterator<Item = (Session, Claim)> {
        self.tier.sessions().filter_map(|session| {
            let setup =
                session.setup().filter(|it| it.url == self.url && it.layout == self.layout)?;
            Some((session, setup.claim))
        })
    }

    /// The sessions of other jobs that saved here.
    pub(crate) fn others(&self, own: Claim) -> impl Iterator<Item = Session> {
        self.sessions().filter(move |(_, claim)| *claim != own).map(|(session, _)| session)
    }

    /// Lets earlier jobs' memory go as soon as it is persisted.
    pub(crate) fn release_others(&self, own: Claim) {
        for session in self.others(own) {
            session.release();
            if session.lacks_persister() {
                let _ = self.launcher.start(&session);
            }
        }
    }

    /// Gives every session of the node a persister, which delivers or frees what it holds.
    pub(crate) fn adopt(&self) {
        self.tier.sweep();
        for session in self.tier.sessions().filter(Session::lacks_persister) {
            let _ = self.launcher.start(&session);
        }
    }
}
