//! `forebay check`.

use std::fmt;

use anyhow::Result;
use forebay_dataset::{Dataset, Fields, ReadError};
use forebay_image::{DecodeScratch, guarded};
use forebay_loader::{check_annotated_size, open_image};
use forebay_store::Stop;
use indicatif::HumanCount;
use serde::Serialize;

use crate::report::{Printable, progress_bar};

#[derive(Serialize)]
pub(crate) struct Report {
    samples: u64,
    pub bad: Vec<Bad>,
}

#[derive(Serialize)]
pub(crate) struct Bad {
    pub row: usize,
    pub path: String,
    pub cause: String,
}

pub(crate) fn check(dataset: &Dataset) -> Result<Report> {
    let (progress, mut bad) = (progress_bar(dataset.len()), Vec::new());
    dataset.map_in_order(
        vec![0],
        &Stop::default(),
        |scratch, row, fields| {
            let outcome = guarded(|| decode(dataset, row, fields, scratch));
            match outcome.unwrap_or_else(|crash| Err(ReadError::Sample(crash.to_string()))) {
                Err(ReadError::Sample(cause)) => {
                    Ok(Some(Bad { row, path: dataset.whereabouts(row), cause }))
                }
                outcome => outcome.map(|()| None),
            }
        },
        |run| {
            progress.inc(run.len() as u64);
            bad.extend(run.into_iter().flatten());
            Ok(())
        },
    )?;
    Ok(Report { samples: dataset.len() as u64, bad })
}

fn decode(
    dataset: &Dataset,
    row: usize,
    fields: &mut Fields,
    scratch: &mut DecodeScratch,
) -> Result<(), ReadError> {
    let (file, bad) =
        (fields.require(0)?, |cause: &dyn fmt::Display| ReadError::Sample(cause.to_string()));
    if dataset.meta().has_images() {
        let image = open_image(dataset, file, false).map_err(|error| bad(&error))?;
        let size = image.size();
        image.decode(&size.rect(), 1, scratch).map_err(|error| bad(&error))?;
        if dataset.meta().has_boxes {
            check_annotated_size(&dataset.annotations(row), size).map_err(ReadError::Sample)?;
        }
    }
    if dataset.has_labels() && dataset.label(row).is_none() {
        Err(bad(&"it has no label"))
    } else {
        Ok(())
    }
}

impl fmt::Display for Bad {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", Printable(&self.path), Printable(&self.cause))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.bad.iter().try_for_each(|bad| writeln!(f, "{bad}"))?;
        write!(f, "{} checked, {} bad", HumanCount(self.samples), HumanCount(self.bad.len() as u64))
    }
}
