//! Looks names up and lists folders, no more of them than is needed.
//!
//! What is older than the time to live is asked for again. A folder that is in use is listed again
//! in the background from half of that time on, so that a running job never waits for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use forebay_tiers::lock;
use fuser::Errno;

use super::Volume;
use super::error::Result;
use super::tree::{Body, Ino, Listing, is_name};

/// One rank often waits for a file of another's, so a name is not missing for longer than this.
const MISSING_FOR: Duration = Duration::from_secs(1);
/// A folder of up to so many entries is listed again rather than asked about one name.
const SMALL_FOLDER: usize = 2000;
/// About 800 MB.
const MOST_NODES: usize = 1_000_000;
/// A listing that has paused for this long is begun again.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Volume {
    /// The node counts as known to the kernel from here on.
    pub(super) fn look_up(self: &Arc<Self>, parent: Ino, name: &str) -> Result<Ino> {
        let (asked, ttl) = (Instant::now(), self.options.ttl);
        let known = |has_asked: bool| -> Result<Option<Ino>> {
            let mut tree = self.tree();
            let is_recent = |when: Instant, limit| has_asked || when + limit >= asked;
            if let Some(ino) = tree.child(parent, name) {
                let node = tree.node(ino)?;
                let is_doubted =
                    matches!(&node.body, Body::File(file) if file.is_doubted) && !has_asked;
                let is_good = node.is_ours() || is_recent(node.seen, ttl) && !is_doubted;
                node.lookups += u64::from(is_good);
                return Ok(is_good.then_some(ino));
            }
            let folder = tree.folder(parent)?;
            let limit = if folder.is_own { ttl } else { ttl.min(MISSING_FOR) };
            let is_missing = has_asked || folder.listed.is_some_and(|it| is_recent(it, limit));
            if is_missing || !is_name(name) { Err(Errno::ENOENT.into()) } else { Ok(None) }
        };
        if let Some(ino) = known(false)? {
            return self.refresh_soon(parent).map(|()| ino);
        }
        if self.list_if_cheap(parent).is_ok()
            && let Some(ino) = known(false)?
        {
            return Ok(ino);
        }
        let asked = Instant::now();
        let entry = self.location(parent)?.join(name).entry(&self.root, &self.stop)?;
        self.tree().merge(parent, name, entry, asked)?;
        self.refresh_soon(parent)?;
        Ok(known(true)?.ok_or(Errno::ENOENT)?)
    }

    /// One request then answers for a thousand names.
    fn list_if_cheap(&self, ino: Ino) -> Result<()> {
        let mut tree = self.tree();
        let folder = tree.folder(ino)?;
        let (listing, listed, size) = (folder.listing.clone(), folder.listed, folder.by_slot.len());
        drop(tree);
        match listed {
            _ if size > SMALL_FOLDER => Ok(()),
            Some(when) if when.elapsed() > self.options.ttl => self.list_all(ino, self.options.ttl),
            Some(_) => Ok(()),
            None => {
                let mut listing = lock(&listing);
                let is_first = listing.is_none() && self.tree().folder(ino)?.listed.is_none();
                if is_first { self.advance(ino, &mut listing).map(drop) } else { Ok(()) }
            }
        }
    }

    fn refresh_soon(self: &Arc<Self>, ino: Ino) -> Result<()> {
        let (mut tree, age) = (self.tree(), self.options.ttl / 2);
        let folder = tree.folder(ino)?;
        let is_due = age >= MISSING_FOR && folder.listed.is_some_and(|it| it.elapsed() > age);
        if is_due && !std::mem::replace(&mut folder.is_refreshing, true) {
            let this = self.clone();
            self.background.spawn_fifo(move || {
                // Whoever needs it will try again, and report it.
                let _ = this.list_all(ino, age);
                let _ = this.tree().folder(ino).map(|it| it.is_refreshing = false);
            });
        }
        Ok(())
    }

    /// Makes the folder's entries after `slot` known, if there are any.
    pub(super) fn list_after(self: &Arc<Self>, ino: Ino, slot: u64) -> Result<()> {
        loop {
            let mut tree = self.tree();
            let folder = tree.folder(ino)?;
            let (listed, has_more) =
                (folder.listed, folder.by_slot.range(slot + 1..).next().is_some());
            drop(tree);
            match listed {
                Some(_) if slot == 0 => {
                    return self.list_all(ino, self.options.ttl).and(self.refresh_soon(ino));
                }
                None if !has_more && !self.list_page(ino)? => {}
                _ => return Ok(()),
            }
        }
    }

    /// Goes on with a folder's first listing, and tells whether that is complete.
    pub(super) fn list_page(&self, ino: Ino) -> Result<bool> {
        let listing = self.tree().folder(ino)?.listing.clone();
        let mut listing = lock(&listing);
        let is_complete = self.tree().folder(ino)?.listed.is_some();
        Ok(is_complete || self.advance(ino, &mut listing)?)
    }

    /// Unless a whole listing was begun less than `age` ago.
    pub(super) fn list_all(&self, ino: Ino, age: Duration) -> Result<()> {
        let asked = Instant::now();
        let is_fresh = || -> Result<bool> {
            Ok(self.tree().folder(ino)?.listed.is_some_and(|it| it + age >= asked))
        };
        let listing = self.tree().folder(ino)?.listing.clone();
        if !is_fresh()? {
            let mut listing = lock(&listing);
            listing.take_if(|it| it.began + age < asked);
            while !is_fresh()? && !self.advance(ino, &mut listing)? {}
        }
        Ok(())
    }

    fn advance(&self, ino: Ino, place: &mut Option<Listing>) -> Result<bool> {
        let mut listing = match place.take().filter(|it| it.last_page.elapsed() < LONGEST_PAUSE) {
            Some(listing) => listing,
            None => Listing {
                pages: self.location(ino)?.pages(),
                began: Instant::now(),
                last_page: Instant::now(),
            },
        };
        let (entries, is_last) = listing.pages.next(&self.root, &self.stop)?;
        let mut tree = self.tree();
        for entry in entries {
            tree.merge(ino, &entry.name.clone(), Some(entry), listing.began)?;
        }
        match is_last {
            true => tree.complete(ino, listing.began)?,
            false => *place = Some(Listing { last_page: Instant::now(), ..listing }),
        }
        Ok(is_last)
    }

    /// A walk through a whole bucket must not fill the memory.
    pub(super) fn forget_idle_files(&self) {
        let mut tree = self.tree();
        if let Some(before) =
            Instant::now().checked_sub(LONGEST_PAUSE).filter(|_| tree.len() > MOST_NODES)
        {
            tree.shrink(before);
        }
    }
}
