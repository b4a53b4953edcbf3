//! The file system.
//!
//! A file's inode stands for one version of an object: a new version gets a new inode. So the
//! kernel may keep pages for as long as it likes, and a reader never sees two versions mixed. A file
//! that is written has a [stage](stage), a whole local copy, which `close` and `fsync` upload.
//!
//! Locks are taken in this order: `paths`, a file's stage, a folder's listing, the tree. The tree is
//! never held across a request to the store.

mod blocks;
mod browse;
mod error;
mod files;
mod kernel;
mod names;
mod rename;
mod stage;
mod tree;
mod walk;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

use blocks::Blocks;
use forebay_store::{Cache, Location, Stop, Stores, split_remote_scheme, thread_pool};
use forebay_tiers::{Config, lock};
pub(crate) use kernel::Kernel;
use stage::Stages;
use tree::{Ino, Tree};
use walk::Walk;

use crate::{At, Error, MountOptions};

/// For reading ahead, and for listings that are refreshed ahead of need.
const BACKGROUND_THREADS: usize = 16;

pub(crate) struct Volume {
    pub root: Location,
    pub options: MountOptions,
    tree: Mutex<Tree>,
    /// Held by whoever changes the store, and alone by a rename, which changes paths.
    paths: RwLock<()>,
    blocks: Blocks,
    walk: Walk,
    stages: Stages,
    background: rayon::ThreadPool,
    stop: Stop,
}

impl Volume {
    /// Fails unless the store can be listed.
    pub fn open(
        mut options: MountOptions,
        folder: &Path,
        mut config: Config,
    ) -> crate::Result<Arc<Self>> {
        let mut url = options.url.clone();
        let own = forebay_tiers::Volume {
            url: url.clone(),
            endpoint: options.endpoint.clone(),
            region: options.region.clone(),
            profile: options.profile.clone(),
            anonymous: options.is_anonymous,
            cache: None,
        };
        if own.endpoint.is_some() || own.region.is_some() || own.profile.is_some() || own.anonymous
        {
            let (_, rest) = split_remote_scheme(&options.url).ok_or_else(|| {
                Error(format!("{url} takes no endpoint, region, profile or anonymous"))
            })?;
            let name = rest.trim_matches('/').replace('/', ":");
            url = format!("vol://{name}");
            config.volumes.insert(name, own);
        }
        let stores = Stores::new(config);
        let (root, settings) = (stores.locate(url.as_ref())?, stores.volume(url.as_ref()));
        if !root.is_remote() && (folder.starts_with(root.path()) || root.path().starts_with(folder))
        {
            return Err(Error(format!(
                "cannot mount {root} on {}: one holds the other",
                folder.display()
            )));
        }
        options.is_read_only |= settings.map_or(&url, |it| &it.url).starts_with("hf://");
        let caches = options.caches || settings.and_then(|it| it.cache).unwrap_or(root.is_remote());
        let cache = caches.then(|| Cache::open(&stores.config)).transpose()?;
        let this = Arc::new(Self {
            stages: Stages::new(&stores.config, &root, settings),
            walk: Walk::new(cache.as_ref().map_or(0, Cache::limit)),
            blocks: Blocks::new(cache),
            tree: Mutex::new(Tree::new()),
            paths: RwLock::new(()),
            background: thread_pool(BACKGROUND_THREADS).at("mount on", folder)?,
            stop: Stop::default(),
            root,
            options,
        });
        this.recover();
        this.list_page(tree::ROOT).map_err(|error| Error(error.to_string()))?;
        Ok(this)
    }

    fn tree(&self) -> MutexGuard<'_, Tree> {
        lock(&self.tree)
    }

    fn location(&self, ino: Ino) -> error::Result<Location> {
        Ok(self.root.join(self.tree().path(ino)?))
    }
}
