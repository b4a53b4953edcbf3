//! `forebay place`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use forebay_trace::{Classifier, Device, Document, Rule, advise};

use crate::report::print;
use crate::{INCOMPLETE, SUCCEEDED};

#[derive(clap::Args)]
pub(crate) struct Place {
    /// What `forebay trace --json` has written
    trace: PathBuf,
    /// qlc, tlc, slc or memory, then any of capacity=4TB, endurance=1DWPD or 600TBW,
    /// bandwidth=3GB/s and path=/mnt/a, with commas between [default: one of each]
    #[arg(long = "device", value_name = "KIND[,KEY=VALUE...]")]
    devices: Vec<Device>,
    /// How often the job runs [default: back to back]
    #[arg(long, value_name = "N", value_parser = positive)]
    runs_per_day: Option<f64>,
    #[command(flatten)]
    rules: Rules,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct Rules {
    /// Put the files or folders that match a pattern into a class, as in checkpoint='*.state'
    #[arg(long = "class", value_name = "CLASS=PATTERN")]
    rules: Vec<Rule>,
}

impl Rules {
    pub fn classifier(self) -> Classifier {
        Classifier::new(self.rules)
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0).ok_or("it must be above zero")
}

impl Place {
    pub fn run(self) -> Result<u8> {
        let devices = if self.devices.is_empty() { Device::presets() } else { self.devices };
        let advice = Document::open(self.trace.clone())
            .and_then(|trace| advise(&trace, &self.rules.classifier(), devices, self.runs_per_day))
            .with_context(|| format!("cannot place {}", self.trace.display()))?;
        print(&advice, self.json)?;
        Ok(if advice.problems.is_empty() { SUCCEEDED } else { INCOMPLETE })
    }
}
