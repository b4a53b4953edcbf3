//! `forebay volume serve`: the Docker plugin, and the keeper of the shared config's volumes.
//!
//! Each mount is a `forebay mount` process of its own, which outlives this one. So containers do not
//! notice a restart of the service, and one volume's crash is not the others'.

mod child;
mod keeper;
mod plugin;

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forebay_tiers::{Config, Lock};

use crate::{At, Error, Result, ending_flag, log};

const TICK: Duration = Duration::from_millis(100);

/// What `forebay volume serve` is told.
pub struct ServeOptions {
    /// Where Docker looks for the plugin.
    pub socket: PathBuf,
    /// What must outlast a reboot.
    pub state: PathBuf,
    /// Mount points and logs.
    pub run: PathBuf,
    /// The URL of the shared config, if there is one.
    pub shared: Option<String>,
    /// Where its volumes appear.
    pub host_root: PathBuf,
    /// How often it is read.
    pub refresh: Duration,
    /// The command that runs `forebay`.
    pub forebay: Vec<OsString>,
}

/// Serves until SIGTERM or SIGINT, and leaves every volume mounted.
pub fn serve(options: ServeOptions, config: Config) -> Result<()> {
    let (options, is_ending) = (Arc::new(options), ending_flag());
    // Any user who could enter a mount point could read that bucket.
    for folder in [&options.state, &options.run, &options.host_root] {
        fs::create_dir_all(folder.with_file_name("")).at("create", folder)?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder).at("create", folder)?;
    }
    let lock = File::open(&options.state).and_then(Lock::take).at("lock", &options.state)?;
    let _lock =
        lock.ok_or_else(|| Error(format!("another process serves {}", options.state.display())))?;
    let plugin = Arc::new(plugin::Plugin::open(options.clone())?);
    if let Some(mut keeper) = keeper::Keeper::new(options.clone(), config)? {
        std::thread::spawn(move || keeper.run());
    }
    let server = listen(&options.socket)?;
    log(format_args!("serving {}", options.socket.display()));
    while !is_ending.load(Relaxed) {
        if let Some(request) = server.recv_timeout(TICK).at("serve", &options.socket)? {
            let plugin = plugin.clone();
            std::thread::spawn(move || plugin.answer(request));
        }
    }
    Ok(())
}

fn listen(socket: &std::path::Path) -> Result<tiny_http::Server> {
    if std::os::unix::net::UnixStream::connect(socket).is_ok() {
        return Err(Error(format!("another process serves {}", socket.display())));
    }
    fs::create_dir_all(socket.with_file_name("")).at("create", socket)?;
    let _ = fs::remove_file(socket);
    // Whoever may connect can mount any bucket, and any folder of the host.
    let usual = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o177));
    let server = tiny_http::Server::http_unix(socket);
    rustix::process::umask(usual);
    server.at("listen on", socket)
}
