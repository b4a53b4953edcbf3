//! A file system that forgets what was not synced, and fails on request.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;
use forebay_tiers::Disk;

/// A line of the source that syncs, and the kind of folder that it syncs, or syncs a file in.
pub type Sync = (u32, String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The operation does not happen, nor any after it.
    Crash,
    /// It alone fails.
    Error,
    /// It happens, but reports a failure.
    LostReply,
}

#[derive(Clone, Default)]
struct Node {
    is_folder: bool,
    content: Bytes,
    synced_content: Bytes,
    names: BTreeMap<OsString, usize>,
    synced_names: BTreeMap<OsString, usize>,
}

#[derive(Clone)]
pub struct State {
    nodes: Vec<Node>,
    pub operations: usize,
    pub fault: Option<(usize, Fault)>,
    pub syncs: BTreeSet<Sync>,
    pub skipped_sync: Option<Sync>,
}

pub struct Forgetful(Mutex<State>);

impl Forgetful {
    pub fn new(fault: Option<(usize, Fault)>, skipped_sync: Option<Sync>) -> Self {
        let nodes = vec![Node { is_folder: true, ..Node::default() }];
        Self(Mutex::new(State {
            nodes,
            operations: 0,
            fault,
            syncs: BTreeSet::new(),
            skipped_sync,
        }))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no test has panicked")
    }

    /// What a power cut would leave. Each change of a name that was not synced stays if `stays`.
    pub fn after_power_cut(&self, mut stays: impl FnMut() -> bool) -> Self {
        let mut state = State { fault: None, ..self.state().clone() };
        for node in &mut state.nodes {
            let all: BTreeSet<_> = node.names.keys().chain(node.synced_names.keys()).collect();
            let mut pick = |name| if stays() { &node.names } else { &node.synced_names }.get(name);
            let left: BTreeMap<_, _> =
                all.into_iter().filter_map(|it| Some((it.clone(), *pick(it)?))).collect();
            (node.names, node.synced_names) = (left.clone(), left);
            node.content = node.synced_content.clone();
        }
        Self(Mutex::new(state))
    }

    /// Every file below a folder.
    pub fn files(&self, folder: &Path) -> Vec<PathBuf> {
        let below = |(name, is_folder)| {
            if is_folder { self.files(&folder.join(name)) } else { vec![folder.join(name)] }
        };
        self.list(folder).into_iter().flatten().flat_map(below).collect()
    }

    fn operate<T>(&self, work: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let (mut state, failure) = (self.state(), || io::Error::other("injected"));
        state.operations += 1;
        match state.fault {
            Some((at, Fault::Crash)) if state.operations >= at => Err(failure()),
            Some((at, Fault::Error)) if state.operations == at => Err(failure()),
            Some((at, Fault::LostReply)) if state.operations == at => {
                work(&mut state).and(Err(failure()))
            }
            _ => work(&mut state),
        }
    }

    fn sync_node(
        &self,
        caller: &Location,
        node: io::Result<usize>,
        folder: &Path,
    ) -> io::Result<()> {
        let kind = folder.to_string_lossy().replace(|it: char| it.is_ascii_hexdigit(), "");
        let sync = (caller.line(), kind);
        self.operate(|state| {
            if state.skipped_sync.as_ref() != Some(&sync) {
                let node = &mut state.nodes[node?];
                (node.synced_content, node.synced_names) =
                    (node.content.clone(), node.names.clone());
            }
            state.syncs.insert(sync);
            Ok(())
        })
    }
}

impl State {
    fn find(&self, path: &Path) -> io::Result<usize> {
        let step = |at: usize, name| self.nodes[at].names.get(name).copied();
        Ok(path.iter().skip(1).try_fold(0, step).ok_or(ErrorKind::NotFound)?)
    }

    /// Gives `path` to a node, or takes it away, and returns the node that had it.
    fn name(&mut self, path: &Path, node: Option<usize>) -> io::Result<Option<usize>> {
        let folder = self.find(path.parent().expect("it is not the root"))?;
        let (names, name) = (&mut self.nodes[folder].names, path.file_name().unwrap_or_default());
        Ok(match node {
            Some(node) => names.insert(name.into(), node),
            None => names.remove(name),
        })
    }

    fn add(&mut self, path: &Path, node: Node) -> io::Result<usize> {
        self.nodes.push(node);
        self.name(path, Some(self.nodes.len() - 1)).map(|_| self.nodes.len() - 1)
    }
}

impl Disk for Forgetful {
    type File = (usize, PathBuf);

    fn create_folders(&self, path: &Path) -> io::Result<()> {
        self.operate(|state| {
            let missing: Vec<_> = path.ancestors().filter(|it| state.find(it).is_err()).collect();
            let folder = || Node { is_folder: true, ..Node::default() };
            missing.into_iter().rev().try_for_each(|it| state.add(it, folder()).map(drop))
        })
    }

    fn create(&self, path: &Path, bytes: &[u8]) -> io::Result<Self::File> {
        let node = Node { content: Bytes::copy_from_slice(bytes), ..Node::default() };
        Ok((self.operate(|state| state.add(path, node))?, path.with_file_name("")))
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.operate(|state| state.name(to, Some(state.find(from)?)).map(drop))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.operate(|state| {
            state.name(to, Some(state.find(from)?))?;
            state.name(from, None).map(drop)
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.operate(|state| Ok(state.name(path, None)?.map(drop).ok_or(ErrorKind::NotFound)?))
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.operate(|state| match state.nodes[state.find(path)?].names.is_empty() {
            true => state.name(path, None).map(drop),
            false => Err(ErrorKind::DirectoryNotEmpty.into()),
        })
    }

    fn sync(&self, (node, folder): Self::File) -> io::Result<()> {
        self.sync_node(Location::caller(), Ok(node), &folder)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        let node = self.state().find(path);
        self.sync_node(Location::caller(), node, path)
    }

    fn map(&self, path: &Path) -> io::Result<Bytes> {
        self.operate(|state| Ok(state.nodes[state.find(path)?].content.clone()))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<(OsString, bool)>> {
        self.operate(|state| {
            let names = &state.nodes[state.find(path)?].names;
            Ok(names
                .iter()
                .map(|(name, &node)| (name.clone(), state.nodes[node].is_folder))
                .collect())
        })
    }

    fn lock(&self, _: &Path) -> Option<impl Sized> {
        Some(())
    }
}
