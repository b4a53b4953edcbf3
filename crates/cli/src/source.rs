//! The arguments that name a dataset.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use forebay_dataset::{Dataset, Format, Request};
use forebay_store::Stop;
use indicatif::ProgressBar;

use crate::report::Printable;

#[derive(clap::Args)]
pub(crate) struct Source {
    /// A folder, a file or a quoted pattern of files, as a path or a URL
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    url: OsString,
    /// Overrides the detected format
    #[arg(long)]
    format: Option<Format>,
    /// COCO's JSON, a manifest or .npy labels for the source; may be repeated
    #[arg(long, value_name = "URL", value_hint = clap::ValueHint::FilePath)]
    annotations: Vec<OsString>,
    /// Takes only the samples that meet this SQL condition
    #[arg(long, value_name = "WHERE")]
    filter: Option<String>,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Source {
    /// For a command that reads in order.
    pub fn open(&self) -> Result<Dataset> {
        self.open_as(Request { in_order: true, ..Request::default() })
    }

    pub fn open_as(&self, request: Request) -> Result<Dataset> {
        let (sources, annotations) = (vec![self.url.clone()], self.annotations.clone());
        let spinner = ProgressBar::new_spinner().with_message("indexing");
        spinner.enable_steady_tick(Duration::from_millis(100));
        let dataset = Dataset::open(
            &Request { sources, annotations, format: self.format, ..request },
            &Stop::default(),
        );
        spinner.finish_and_clear();
        let dataset = dataset?;
        for warning in dataset.warnings() {
            eprintln!("warning: {}", Printable(warning));
        }
        Ok(self.filter.as_ref().map(|it| dataset.filter(it)).transpose()?.unwrap_or(dataset))
    }
}
