//! Where Forebay writes, and how: `forebay.toml`, the default directories, and durable files.

mod class;
mod config;
mod disk;
mod durable;
mod lock;
mod machine;
mod mapping;
mod parallel;
mod place;

pub use class::{Class, Existing, SET_LIFETIME_HINT};
pub use config::{Checkpoints, Config, ConfigError, Network, Volume};
pub use disk::{Disk, System};
pub use durable::{copy_durably, is_temporary, remove_durably, write_durably};
pub use lock::{Lock, lock};
pub use machine::{Memory, own_cores};
pub use mapping::{Advice, HUGE_PAGE, Mapping};
pub use parallel::in_parallel;
pub use place::{Place, available_bytes, entries};
