//! The files and folders that are known, by inode.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Instant, SystemTime};

use forebay_store::{Entry, Pages, Version};
use fuser::Errno;

use super::error::Result;
use super::stage::Stage;

pub(super) type Ino = u64;
pub(super) const ROOT: Ino = 1;
/// The places of `.` and `..` come before.
const FIRST_SLOT: u64 = 3;

pub(super) struct Node {
    pub parent: Ino,
    pub name: Arc<str>,
    /// Its place in its folder's listing; none once it has lost its name.
    slot: Option<u64>,
    /// How many references the kernel has.
    pub lookups: u64,
    /// When the store last confirmed it.
    pub seen: Instant,
    pub modified: SystemTime,
    pub mode: Option<u16>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub body: Body,
}

pub(super) enum Body {
    File(File),
    Folder(Box<Folder>),
}

#[derive(Default)]
pub(super) struct File {
    pub size: u64,
    /// What the store holds, and the path there. That path outlasts the node's own name.
    pub stored: Option<(Box<str>, u64, Version)>,
    /// Whether this mount has deleted it. A file that has lost its name otherwise takes no writes.
    pub is_deleted: bool,
    /// Whether a read has failed, so that the next lookup asks the store.
    pub is_doubted: bool,
    pub opens: u32,
    pub writers: u32,
    /// Whether the stage is the truth, so that listings do not count.
    pub is_staged: bool,
    pub stage: Arc<RwLock<Option<Stage>>>,
}

#[derive(Default)]
pub(super) struct Folder {
    by_name: HashMap<Arc<str>, Ino>,
    pub by_slot: BTreeMap<u64, Ino>,
    /// When the last listing that was completed had begun.
    pub listed: Option<Instant>,
    pub listing: Arc<Mutex<Option<Listing>>>,
    pub is_refreshing: bool,
    /// Files that have the name of a folder.
    hidden: Vec<Entry>,
    /// When this mount last changed each name, which listings from before know nothing of.
    touched: HashMap<Arc<str>, Instant>,
    /// A bucket forgets a folder with its last file, but whoever emptied it here still expects it.
    is_pinned: bool,
    /// Whether this mount has made it, and so knows all that it holds.
    pub is_own: bool,
}

pub(super) struct Listing {
    pub pages: Pages,
    pub began: Instant,
    pub last_page: Instant,
}

pub(super) struct Tree {
    nodes: HashMap<Ino, Node>,
    next: u64,
}

/// Whether a store can hold this name so that it means the same file when it comes back.
pub(super) fn is_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
        && name.len() <= 255
        && name.trim() == name
        && !name.contains(['/', '\0'])
}

impl Node {
    fn new(body: Body) -> Self {
        let (seen, modified) = (Instant::now(), SystemTime::now());
        Self {
            parent: ROOT,
            name: "".into(),
            slot: None,
            lookups: 0,
            seen,
            modified,
            mode: None,
            uid: None,
            gid: None,
            body,
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.body, Body::Folder(_))
    }

    pub fn is_attached(&self) -> bool {
        self.slot.is_some()
    }

    /// Whether it is here whatever the store says.
    pub fn is_ours(&self) -> bool {
        match &self.body {
            Body::File(file) => file.is_staged || file.writers > 0,
            Body::Folder(folder) => folder.is_pinned,
        }
    }
}

impl Tree {
    pub fn new() -> Self {
        let root = Node { slot: Some(0), lookups: 1, ..Node::new(Body::Folder(Box::default())) };
        Self { nodes: HashMap::from([(ROOT, root)]), next: FIRST_SLOT }
    }

    pub fn node(&mut self, ino: Ino) -> Result<&mut Node> {
        Ok(self.nodes.get_mut(&ino).ok_or(Errno::ESTALE)?)
    }

    pub fn file(&mut self, ino: Ino) -> Result<&mut File> {
        match &mut self.node(ino)?.body {
            Body::File(file) => Ok(file),
            Body::Folder(_) => Err(Errno::EISDIR.into()),
        }
    }

    pub fn folder(&mut self, ino: Ino) -> Result<&mut Folder> {
        match &mut self.node(ino)?.body {
            Body::Folder(folder) => Ok(folder),
            Body::File(_) => Err(Errno::ENOTDIR.into()),
        }
    }

    pub fn child(&mut self, parent: Ino, name: &str) -> Option<Ino> {
        self.folder(parent).ok()?.by_name.get(name).copied()
    }

    pub fn children(&mut self, parent: Ino) -> Vec<Ino> {
        self.folder(parent).map(|it| it.by_slot.values().copied().collect()).unwrap_or_default()
    }

    /// From the root down to the node itself.
    pub fn trail(&mut self, ino: Ino) -> Result<Vec<Ino>> {
        let mut trail = vec![ino];
        while let Some(&last) = trail.last().filter(|&&it| it != ROOT) {
            trail.push(
                Some(self.node(last)?).filter(|it| it.is_attached()).ok_or(Errno::ENOENT)?.parent,
            );
        }
        trail.reverse();
        Ok(trail)
    }

    pub fn path(&mut self, ino: Ino) -> Result<String> {
        let trail = self.trail(ino)?;
        Ok(trail[1..].iter().map(|it| &*self.nodes[it].name).collect::<Vec<_>>().join("/"))
    }

    pub fn path_below(&mut self, parent: Ino, name: &str) -> Result<String> {
        Ok(if parent == ROOT { name.into() } else { format!("{}/{name}", self.path(parent)?) })
    }

    /// In place of whatever has the name.
    pub fn add(&mut self, parent: Ino, name: &str, body: Body) -> Result<Ino> {
        self.folder(parent)?;
        self.next += 1;
        let ino = self.next;
        self.nodes.insert(ino, Node::new(body));
        self.attach(ino, parent, name).map(|()| ino)
    }

    pub fn attach(&mut self, ino: Ino, parent: Ino, name: &str) -> Result<()> {
        self.unlist(ino);
        self.next += 1;
        let mut slot = self.next;
        if let Some(before) = self.child(parent, name) {
            // Or a listing under way would show the name twice.
            slot = self.node(before)?.slot.unwrap_or(slot);
            self.detach(before);
        }
        let name = Arc::<str>::from(name);
        let node = self.node(ino)?;
        (node.parent, node.name, node.slot) = (parent, name.clone(), Some(slot));
        let folder = self.folder(parent)?;
        folder.by_name.insert(name, ino);
        folder.by_slot.insert(slot, ino);
        Ok(())
    }

    fn unlist(&mut self, ino: Ino) {
        let Ok(node) = self.node(ino) else { return };
        let (parent, name) = (node.parent, node.name.clone());
        if let (Some(slot), Ok(folder)) = (node.slot.take(), self.folder(parent)) {
            folder.by_name.remove(&name);
            folder.by_slot.remove(&slot);
        }
    }

    /// It stays for as long as the kernel knows it.
    pub fn detach(&mut self, ino: Ino) {
        let mut pending = vec![ino];
        while let Some(ino) = pending.pop() {
            pending.extend(self.children(ino));
            self.unlist(ino);
            self.forget(ino, 0);
        }
    }

    pub fn forget(&mut self, ino: Ino, lookups: u64) {
        let Ok(node) = self.node(ino) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 && !node.is_attached() {
            self.nodes.remove(&ino);
        }
    }

    /// Notes that this mount has just changed a name.
    pub fn touch(&mut self, parent: Ino, name: &str) -> Result<()> {
        self.folder(parent)?.touched.insert(name.into(), Instant::now());
        if let Some(child) = self.child(parent, name) {
            self.node(child)?.seen = Instant::now();
        }
        self.pin(parent)
    }

    /// Keeps a folder, and those above it, whatever the store says.
    pub fn pin(&mut self, folder: Ino) -> Result<()> {
        self.trail(folder)?
            .into_iter()
            .try_for_each(|above| self.folder(above).map(|it| it.is_pinned = true))
    }

    /// Takes in what the store has answered about a name to a request that was made at `asked`.
    pub fn merge(
        &mut self,
        parent: Ino,
        name: &str,
        entry: Option<Entry>,
        asked: Instant,
    ) -> Result<()> {
        let is_outdated = self.folder(parent)?.touched.get(name).is_some_and(|&it| it >= asked);
        if is_outdated || !is_name(name) {
            return Ok(());
        }
        if let Some(ino) = self.child(parent, name) {
            let node = self.node(ino)?;
            let is_same = |ours: &Version, theirs: &Version| {
                (ours.modified, ours.bare_tag()) == (theirs.modified, theirs.bare_tag())
            };
            let stands = match (&node.body, entry.as_ref().map(|it| &it.file)) {
                _ if node.is_ours() => true,
                (Body::Folder(_), Some(None)) => true,
                // Listings name a file before the folder of its name, which may yet come.
                (Body::Folder(_), Some(Some(_))) => {
                    self.folder(parent)?.hidden.extend(entry);
                    return Ok(());
                }
                (
                    Body::File(File { stored: Some((_, size, ours)), .. }),
                    Some(Some((its_size, theirs))),
                ) => size == its_size && is_same(ours, theirs),
                _ => false,
            };
            if stands || node.seen > asked && entry.as_ref().is_none_or(|it| it.file.is_some()) {
                node.seen = if stands { Instant::now() } else { node.seen };
                if let Body::File(file) = &mut node.body {
                    file.is_doubted = false;
                }
                return Ok(());
            } else if entry.is_none() {
                self.detach(ino);
            }
        }
        let Some(Entry { file, modified, .. }) = entry else { return Ok(()) };
        let body = match file {
            None => Body::Folder(Box::default()),
            Some((size, version)) => {
                let stored = Some((self.path_below(parent, name)?.into(), size, version));
                Body::File(File { size, stored, ..File::default() })
            }
        };
        let (ino, of_root) = (self.add(parent, name, body)?, self.node(ROOT)?.modified);
        self.node(ino)?.modified = modified.unwrap_or(of_root);
        Ok(())
    }

    /// Drops what a whole listing has not named.
    pub fn complete(&mut self, parent: Ino, began: Instant) -> Result<()> {
        for ino in self.children(parent) {
            let node = self.node(ino)?;
            if node.seen < began && !node.is_ours() {
                self.detach(ino);
            }
        }
        for file in std::mem::take(&mut self.folder(parent)?.hidden) {
            if self.child(parent, &file.name).is_none() {
                self.merge(parent, &file.name.clone(), Some(file), began)?;
            }
        }
        let folder = self.folder(parent)?;
        folder.touched.retain(|_, when| *when >= began);
        (folder.listed, folder.is_own) = (Some(began), false);
        Ok(())
    }

    pub fn staged(&self) -> Vec<Ino> {
        let is_staged = |node: &Node| matches!(&node.body, Body::File(file) if file.is_staged);
        self.nodes.iter().filter(|(_, node)| is_staged(node)).map(|(&ino, _)| ino).collect()
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Forgets the files that the kernel does not know and that were last seen `before`.
    pub fn shrink(&mut self, before: Instant) {
        let is_idle = |node: &Node| {
            node.lookups == 0 && node.seen < before && !node.is_ours() && !node.is_folder()
        };
        let idle: Vec<_> = self
            .nodes
            .iter()
            .filter(|it| is_idle(it.1))
            .map(|(&ino, it)| (ino, it.parent))
            .collect();
        for (ino, parent) in idle {
            let Ok(folder) = self.folder(parent) else { continue };
            // A listing under way would end without the file.
            if folder.listing.try_lock().is_ok_and(|it| it.is_none()) {
                (folder.listed, folder.is_own) = (None, false);
                self.detach(ino);
            }
        }
    }
}
