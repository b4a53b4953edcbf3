//! `forebay check`.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};
use forebay_dataset::Dataset;
use forebay_image::{DecodeScratch, Encoded};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use rayon::prelude::*;
use serde::Serialize;

use crate::report::Printable;

#[derive(Serialize)]
pub(crate) struct Report {
    samples: u64,
    pub bad: Vec<Bad>,
}

#[derive(Serialize)]
pub(crate) struct Bad {
    row: usize,
    path: String,
    cause: String,
}

pub(crate) fn check(dataset: &Dataset) -> Result<Report> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left")?;
    let progress = ProgressBar::new(dataset.len() as u64).with_style(style);
    let check_row = |scratch: &mut _, row| {
        progress.inc(1);
        let outcome = catch_unwind(AssertUnwindSafe(|| decode(dataset, row, scratch)));
        let error = outcome.unwrap_or_else(|_| Err(anyhow!("it made the decoder crash"))).err()?;
        Some(Bad {
            row,
            path: dataset.path(row).to_string_lossy().into(),
            cause: error.to_string(),
        })
    };
    let rows = (0..dataset.len()).into_par_iter();
    let bad = rows.map_init(Default::default, check_row).flatten().collect();
    progress.finish_and_clear();
    Ok(Report { samples: dataset.len() as u64, bad })
}

fn decode(dataset: &Dataset, row: usize, scratch: &mut (Vec<u8>, DecodeScratch)) -> Result<()> {
    let encoded = Encoded::open(dataset.read(row, &mut scratch.0)?, false)?;
    let whole = encoded.size().rect();
    encoded.decode(&whole, 1, &mut scratch.1)?;
    Ok(())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for bad in &self.bad {
            writeln!(f, "{}: {}", Printable(&bad.path), Printable(&bad.cause))?;
        }
        write!(f, "{} checked, {} bad", HumanCount(self.samples), HumanCount(self.bad.len() as u64))
    }
}
