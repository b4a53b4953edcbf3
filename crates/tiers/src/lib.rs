//! Where Forebay writes, and how: `forebay.toml`, the default directories, and durable files.

mod config;
mod durable;
mod place;

pub use config::{Config, ConfigError, Network, Volume};
pub use durable::write_durably;
pub use place::{Place, available_bytes};
