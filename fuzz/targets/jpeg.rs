#![no_main]

#[path = "../../crates/jpeg/tests/exercise/mod.rs"]
mod exercise;

forebay_fuzz::target!(exercise::jpeg, exercise::seeds);
