//! Any store as a folder: a FUSE file system, a service that mounts it for Docker and for platforms
//! that know only bind mounts, and the specs that name volumes in a job's config.
#![cfg(target_os = "linux")]

mod fs;
mod mount;
mod mount_point;
mod options;
mod serve;
mod spec;

pub use mount::mount;
pub use options::MountOptions;
pub use serve::{ServeOptions, serve};
#[cfg(any(test, feature = "fuzz"))]
pub use spec::exercise;
pub use spec::{Platform, Rendered, read_config, render};

/// Where `volume serve` keeps the volumes of the shared config, unless it is told otherwise.
pub const HOST_ROOT: &str = "/run/forebay/volumes";

/// A failure, with all that the user needs to know.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T> = std::result::Result<T, Error>;

impl From<forebay_store::Error> for Error {
    fn from(error: forebay_store::Error) -> Self {
        Self(error.to_string())
    }
}

/// Names the action and the file of a failure.
trait At<T> {
    fn at(self, action: &str, path: &std::path::Path) -> Result<T>;
}

impl<T, E: std::fmt::Display> At<T> for std::result::Result<T, E> {
    fn at(self, action: &str, path: &std::path::Path) -> Result<T> {
        self.map_err(|cause| Error(format!("cannot {action} {}: {cause}", path.display())))
    }
}

/// A daemon must outlive whoever reads its log. Names from a store may hold any character.
fn log(message: impl std::fmt::Display) {
    use std::io::Write;
    let text = message.to_string().replace(char::is_control, "\u{fffd}");
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// Becomes true on SIGTERM or SIGINT.
fn ending_flag() -> std::sync::Arc<std::sync::atomic::AtomicBool> {
    let flag = std::sync::Arc::default();
    for signal in [signal_hook::consts::SIGTERM, signal_hook::consts::SIGINT] {
        signal_hook::flag::register(signal, std::sync::Arc::clone(&flag))
            .expect("these can be handled");
    }
    flag
}
