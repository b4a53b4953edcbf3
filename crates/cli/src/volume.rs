//! `forebay mount` and `forebay volume`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{PathBuf, absolute};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use forebay_tiers::Config;
use forebay_volume::{HOST_ROOT, MountOptions, Platform, ServeOptions, read_config};

#[derive(clap::Args)]
pub(crate) struct Mount {
    /// A path or a URL
    url: String,
    /// An empty folder; it is made if it is missing
    folder: PathBuf,
    /// Refuse every change, which also makes cached files open faster
    #[arg(long)]
    read_only: bool,
    /// Let other users in, as far as the modes allow
    #[arg(long)]
    allow_other: bool,
    /// The owner of the store's files [default: you]
    #[arg(long)]
    uid: Option<String>,
    /// Their group [default: yours]
    #[arg(long)]
    gid: Option<String>,
    /// The mode of the store's files, in octal [default: 644]
    #[arg(long, value_name = "MODE")]
    file_mode: Option<String>,
    /// The mode of its folders [default: 755]
    #[arg(long, value_name = "MODE")]
    dir_mode: Option<String>,
    /// The most seconds until others' changes are seen [default: 120]
    #[arg(long, value_name = "SECONDS")]
    ttl: Option<String>,
    /// Cache a local source too, such as a slow NFS
    #[arg(long)]
    cache: bool,
    /// The store's address, in place of its usual variable
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The S3 region
    #[arg(long)]
    region: Option<String>,
    /// The AWS profile
    #[arg(long)]
    profile: Option<String>,
    /// Send no credentials
    #[arg(long)]
    anonymous: bool,
    /// At the end leave a mount that answers with errors, for the next to go on top (root only)
    #[arg(long)]
    stay: bool,
}

#[derive(clap::Subcommand)]
pub(crate) enum VolumeCommand {
    /// Be Docker's volume plugin, and keep the volumes of a shared config mounted
    Serve {
        /// The URL of the config whose volumes are kept mounted
        #[arg(long, value_name = "URL", env = "FOREBAY_SHARED_VOLUMES")]
        shared: Option<String>,
        /// Where they appear
        #[arg(long, value_name = "DIR", default_value = HOST_ROOT)]
        host_root: PathBuf,
        /// How often that config is read
        #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
        refresh: u64,
        /// Docker takes the driver's name from it
        #[arg(long, value_name = "FILE", default_value = "/run/docker/plugins/forebay.sock")]
        socket: PathBuf,
        /// Where the volumes' names and options are kept
        #[arg(long, value_name = "DIR", default_value = "/var/lib/forebay")]
        state_dir: PathBuf,
        /// Where Docker's volumes are mounted, and each mount has its log
        #[arg(long, value_name = "DIR", default_value = "/run/forebay/mounts")]
        run_dir: PathBuf,
    },
    /// Turn the volumes of a job's config into what a platform takes
    Render {
        /// The config, in YAML or JSON; - is the standard input
        #[arg(default_value = "-")]
        config: PathBuf,
        /// The platform
        #[arg(long)]
        to: Target,
        /// For Determined: where the hosts keep named volumes
        #[arg(long, value_name = "DIR", default_value = HOST_ROOT)]
        host_root: String,
        /// For Kubernetes: an image that has forebay, for a bucket's sidecar
        #[arg(long)]
        image: Option<String>,
        /// For Docker: print the arguments as a JSON list
        #[arg(long)]
        json: bool,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Target {
    Docker,
    Determined,
    Kubernetes,
}

impl Mount {
    pub fn run(self) -> Result<()> {
        let flag = |is_set: bool| is_set.then(String::new);
        let given = [
            ("url", Some(self.url)),
            ("read-only", flag(self.read_only)),
            ("uid", self.uid),
            ("gid", self.gid),
            ("file-mode", self.file_mode),
            ("dir-mode", self.dir_mode),
            ("ttl", self.ttl),
            ("cache", flag(self.cache)),
            ("endpoint", self.endpoint),
            ("region", self.region),
            ("profile", self.profile),
            ("anonymous", flag(self.anonymous)),
        ];
        let given: BTreeMap<_, _> =
            given.into_iter().filter_map(|(key, it)| Some((key.into(), it?))).collect();
        let options = MountOptions::parse(&given).map_err(|cause| anyhow!(cause))?;
        let options = MountOptions { allows_other: self.allow_other, stays: self.stay, ..options };
        Ok(forebay_volume::mount(&options, &self.folder, Config::load()?)?)
    }
}

impl VolumeCommand {
    /// `forebay` is the command that runs this program.
    pub fn run(self, forebay: Vec<OsString>) -> Result<()> {
        match self {
            Self::Serve { shared, host_root, refresh, socket, state_dir, run_dir } => {
                let (state, run, host_root) =
                    (absolute(state_dir)?, absolute(run_dir)?, absolute(host_root)?);
                let (refresh, shared) =
                    (Duration::from_secs(refresh), shared.filter(|it| !it.is_empty()));
                let options =
                    ServeOptions { socket, state, run, shared, host_root, refresh, forebay };
                Ok(forebay_volume::serve(options, Config::load()?)?)
            }
            Self::Render { config, to, host_root, image, json } => {
                anyhow::ensure!(
                    !json || to == Target::Docker,
                    "--json is for --to docker; the others get their config back"
                );
                let text = if config.as_os_str() == "-" {
                    read_config(io::stdin())
                } else {
                    std::fs::File::open(&config).and_then(read_config)
                };
                let text = text.with_context(|| format!("cannot read {}", config.display()))?;
                let platform = match to {
                    Target::Docker => Platform::Docker,
                    Target::Determined => Platform::Determined(host_root),
                    Target::Kubernetes => Platform::Kubernetes(image),
                };
                let rendered = forebay_volume::render(&text, &platform);
                let rendered =
                    rendered.map_err(|cause| anyhow!("{}: {cause}", config.display()))?;
                if !rendered.shared_volumes.is_empty() {
                    eprintln!(
                        "the hosts' shared config decides what these are: {}",
                        rendered.shared_volumes.join(", ")
                    );
                }
                let text = if json {
                    serde_json::to_string(&rendered.arguments)? + "\n"
                } else {
                    rendered.text
                };
                io::stdout().write_all(text.as_bytes())?;
                Ok(io::stdout().flush()?)
            }
        }
    }
}
