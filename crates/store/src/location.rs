//! Paths, URLs and volumes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use forebay_tiers::{Class, Config, System, Volume, write_durably};

use crate::error::Cause;
use crate::remote::{Address, Bucket, redacted};
use crate::{Error, PerProcess, Stop};

/// The configuration, and the connections made under it.
pub struct Stores {
    /// The settings.
    pub config: Config,
    buckets: PerProcess<Mutex<HashMap<String, Arc<Bucket>>>>,
}

/// A file or folder in any store.
#[derive(Clone)]
pub enum Location {
    /// An absolute path.
    Local(PathBuf),
    /// A path in a bucket, without a slash at either end.
    Remote(Arc<Bucket>, String),
}

impl Stores {
    /// No connection is made until it is needed.
    pub fn new(config: Config) -> Self {
        Self { config, buckets: PerProcess::new() }
    }

    /// What a path, a URL or `vol://NAME/path` stands for.
    pub fn locate(&self, text: &OsStr) -> Result<Location, Error> {
        let failed = |cause: Cause| cause.of("open", redacted(&text.to_string_lossy()));
        let location = match text.to_str().and_then(split_scheme) {
            None => local(text.as_ref()),
            Some(("file", path)) => local(path.as_ref()),
            Some(("vol", rest)) => self.in_volume(rest),
            Some((scheme, rest)) => self.remote(scheme, rest, None),
        };
        location.map_err(failed)
    }

    /// The settings of the volume that `text` lies in, if it is a `vol://` URL.
    pub fn volume(&self, text: &OsStr) -> Option<&Volume> {
        self.config.volumes.get(text.to_str()?.strip_prefix("vol://")?.split('/').next()?)
    }

    /// What a name in an index stands for: a URL, an absolute path, or a path below `root`.
    pub fn resolve(&self, root: &Location, name: &OsStr) -> Result<Location, Error> {
        let is_absolute = Path::new(name).has_root() || is_url(name);
        if is_absolute { self.locate(name) } else { Ok(root.join(name)) }
    }

    fn in_volume(&self, rest: &str) -> Result<Location, Cause> {
        let (name, path) = rest.split_once('/').unwrap_or((rest, ""));
        let Some(volume) = self.config.volumes.get(name) else {
            let names: Vec<_> = self.config.volumes.keys().collect();
            let cause = format!("forebay.toml has no volume {name:?}; its volumes are {names:?}");
            return Err(Cause::invalid(cause));
        };
        let root = match split_scheme(&volume.url) {
            None => local(volume.url.as_ref())?,
            Some((scheme, rest)) => self.remote(scheme, rest, Some((name, volume)))?,
        };
        Ok(root.join(path))
    }

    fn remote(
        &self,
        scheme: &str,
        rest: &str,
        volume: Option<(&str, &Volume)>,
    ) -> Result<Location, Cause> {
        let (address, path) = Address::parse(scheme, rest)?;
        let name = volume.map_or_else(|| address.identity(), |(name, _)| name.into());
        let new = || Arc::new(Bucket::new(address, volume, &path, self.config.network));
        let bucket = self.buckets.lock().entry(name).or_insert_with(new).clone();
        Ok(Location::Remote(bucket, String::new()).join(path))
    }
}

/// The scheme of a URL, and what follows it. None for a path.
pub fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let is_scheme = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    text.split_once("://").filter(|(scheme, _)| is_scheme(scheme))
}

/// The same, but none for `file://` and `vol://` too, which do not name a remote store themselves.
pub fn split_remote_scheme(text: &str) -> Option<(&str, &str)> {
    split_scheme(text).filter(|(scheme, _)| !matches!(*scheme, "file" | "vol"))
}

/// Whether a name has a scheme, unlike a path.
pub fn is_url(name: impl AsRef<OsStr>) -> bool {
    name.as_ref().to_str().and_then(split_scheme).is_some()
}

fn local(path: &Path) -> Result<Location, Cause> {
    Ok(Location::Local(std::path::absolute(path)?.components().collect()))
}

impl Location {
    /// The place at a relative path below this one.
    pub fn join(&self, below: impl AsRef<OsStr>) -> Self {
        match self {
            Self::Local(_) if below.as_ref().is_empty() => self.clone(),
            Self::Local(path) => Self::Local(path.join(below.as_ref())),
            Self::Remote(bucket, path) => {
                let below = below.as_ref().to_string_lossy();
                let mut parts = Vec::new();
                for part in path.split('/').chain(below.split('/')) {
                    match part {
                        "" | "." => {}
                        ".." => drop(parts.pop()),
                        part => parts.push(part),
                    }
                }
                Self::Remote(bucket.clone(), parts.join("/"))
            }
        }
    }

    /// The folder that holds it.
    pub fn parent(&self) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.parent().unwrap_or(path).into()),
            Self::Remote(..) => self.join(".."),
        }
    }

    /// Its last component.
    pub fn name(&self) -> &OsStr {
        self.path().file_name().unwrap_or_default()
    }

    /// Its path within its store.
    pub fn path(&self) -> &Path {
        match self {
            Self::Local(path) => path,
            Self::Remote(_, path) => path.as_ref(),
        }
    }

    /// What tells it from any other place, however it was named. It may hold secrets.
    pub fn identity(&self) -> impl std::hash::Hash {
        let store = match self {
            Self::Local(_) => "",
            Self::Remote(bucket, _) => &bucket.identity,
        };
        (store, self.path().as_os_str())
    }

    /// Its path below `root`, if it lies there.
    pub fn below(&self, root: &Self) -> Option<&Path> {
        let is_same_store = match (self, root) {
            (Self::Local(_), Self::Local(_)) => true,
            (Self::Remote(ours, _), Self::Remote(theirs, _)) => ours.identity == theirs.identity,
            _ => false,
        };
        self.path().strip_prefix(root.path()).ok().filter(|_| is_same_store)
    }

    /// Whether it is read over the network by Forebay itself.
    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(..))
    }

    /// Replaces the file and returns once it is durable. It is atomic, except on WebHDFS.
    pub fn write(&self, bytes: Bytes, class: Class, stop: &Stop) -> Result<(), Error> {
        let written = match self {
            Self::Local(path) => write_durably(&System(class), path, &bytes).map_err(Cause::from),
            Self::Remote(bucket, path) => stop.block_on(bucket.write(path, bytes)),
        };
        written.map_err(|cause| cause.of("write", self))
    }

    /// Deletes the file, if there is one.
    pub fn delete(&self, stop: &Stop) -> Result<(), Error> {
        let deleted = match self {
            Self::Local(path) => std::fs::remove_file(path).map_err(Cause::from),
            Self::Remote(bucket, path) => stop.block_on(bucket.delete(path)),
        };
        match deleted {
            Err(cause) if cause.0 != crate::Kind::NotFound => Err(cause.of("delete", self)),
            _ => Ok(()),
        }
    }
}

/// As the user would name it, less any password or query.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(bucket, path) => f.write_str(&bucket.url(path)),
        }
    }
}
