//! The optional `forebay.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use bytesize::ByteSize;
use etcetera::BaseStrategy;
use serde::{Deserialize, Deserializer};

use crate::Class;

/// A configuration file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the configuration in {}: {cause}", path.display())]
pub struct ConfigError {
    path: PathBuf,
    cause: String,
}

/// The settings. Every one has a default.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// What `vol://NAME` stands for.
    pub volumes: BTreeMap<String, Volume>,
    /// How long requests may take.
    pub network: Network,
    /// How long checkpoints wait.
    pub checkpoints: Checkpoints,
    /// The file that was read, if any.
    #[serde(skip)]
    pub path: Option<PathBuf>,
    pub(crate) tiers: BTreeMap<Class, Tier>,
}

/// A name for a place in a store.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    /// A URL or a path.
    pub url: String,
    /// Overrides the store's address.
    pub endpoint: Option<String>,
    /// Overrides the S3 region.
    pub region: Option<String>,
    /// Overrides the AWS profile.
    pub profile: Option<String>,
    /// Whether requests go unsigned even if there are credentials.
    #[serde(default)]
    pub anonymous: bool,
    /// Whether reads go through the node cache. By default remote ones do.
    pub cache: Option<bool>,
}

/// How long requests may take.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// A request that makes no progress for this long is tried again.
    #[serde(deserialize_with = "seconds")]
    pub timeout: Duration,
    /// A request that has failed for this long is given up.
    #[serde(deserialize_with = "seconds")]
    pub retry_for: Duration,
}

impl Default for Network {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(15), retry_for: Duration::from_secs(120) }
    }
}

/// How long checkpoints wait.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Checkpoints {
    /// The saves of a trainer that has died stay in memory for this long.
    #[serde(deserialize_with = "seconds")]
    pub grace: Duration,
    /// A store that has been down for this long is an error.
    #[serde(deserialize_with = "seconds")]
    pub outage: Duration,
    /// A rank that has not made a save this long after the others need it has stayed away.
    #[serde(deserialize_with = "seconds")]
    pub rank_timeout: Duration,
}

impl Default for Checkpoints {
    fn default() -> Self {
        let [grace, outage, rank_timeout] = [300, 600, 60].map(Duration::from_secs);
        Self { grace, outage, rank_timeout }
    }
}

fn seconds<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    match f64::deserialize(from)? {
        seconds @ 0.001..=1e7 => Ok(Duration::from_secs_f64(seconds)),
        other => Err(serde::de::Error::custom(format!("{other} is not from 0.001 to 1e7 seconds"))),
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tier {
    pub path: Option<PathBuf>,
    pub limit: Option<ByteSize>,
}

impl Config {
    /// Reads `$FOREBAY_CONFIG`, else `forebay.toml` in the working directory, else that in the
    /// user's config directory.
    pub fn load() -> Result<Self, ConfigError> {
        let named = env::var_os("FOREBAY_CONFIG").filter(|it| !it.is_empty()).map(PathBuf::from);
        let own = etcetera::choose_base_strategy().map(|it| it.config_dir().join("forebay.toml"));
        let mut usual = [Some("forebay.toml".into()), own.ok()].into_iter().flatten();
        let Some(path) = named.or_else(|| usual.find(|path: &PathBuf| path.exists())) else {
            return Ok(Self::default());
        };
        Self::read(&path).map_err(|cause| ConfigError { path, cause: cause.to_string() })
    }

    fn read(path: &Path) -> io::Result<Self> {
        let text = fs::read_to_string(path)?;
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            // The library's own message quotes the line, which may hold a misplaced secret.
            let before = &text[..error.span().map_or(0, |span| span.start)];
            io::Error::other(format!("line {}: {}", before.split('\n').count(), error.message()))
        })?;
        let folder = config.path.insert(std::path::absolute(path)?).with_file_name("");
        let resolve = |path: &Path| match (path.strip_prefix("~"), env::home_dir()) {
            (Ok(below), Some(home)) => home.join(below),
            _ => folder.join(path),
        };
        for path in config.tiers.values_mut().filter_map(|tier| tier.path.as_mut()) {
            *path = resolve(path);
        }
        for volume in config.volumes.values_mut().filter(|volume| !volume.url.contains("://")) {
            volume.url = resolve(volume.url.as_ref()).to_string_lossy().into();
        }
        Ok(config)
    }
}
