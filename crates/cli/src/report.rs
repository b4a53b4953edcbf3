//! Prints results, for people or as JSON.

use std::fmt::Display;
use std::io::{self, Write};

pub(crate) use forebay_trace::Printable;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// Shown only on a terminal, and cleared when it is dropped.
pub(crate) fn progress_bar(items: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left");
    let bar = ProgressBar::new(items as u64).with_finish(ProgressFinish::AndClear);
    bar.with_style(style.expect("the template is valid"))
}

pub(crate) fn print(report: &(impl Serialize + Display), as_json: bool) -> anyhow::Result<()> {
    let text = if as_json { serde_json::to_string_pretty(report)? } else { report.to_string() };
    Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
}

pub(crate) fn print_error(error: &anyhow::Error) {
    if error.downcast_ref::<io::Error>().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) {
        eprintln!("error: {}", Printable(&format!("{error:#}")));
    }
}
