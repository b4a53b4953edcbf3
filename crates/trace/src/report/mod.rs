//! A trace as a table, as JSON and as a page.

mod page;
mod plots;
pub(crate) mod text;

use std::fmt;
use std::io::{self, Write};

use plots::Plots;
pub use text::Printable;
use text::{bytes, count, seconds};

use crate::document::Writer;
use crate::summary::{Row, Summary, Summing};
use crate::{Classifier, End, Files, Job};

const PATTERNS_IN_TERMINAL: usize = 8;

/// All that is shown of a trace. It prints as tables for a terminal.
pub struct Report {
    job: Job,
    summary: Summary,
    plots: Plots,
}

impl Report {
    /// Goes through the files once, and writes the document to `json` meanwhile.
    pub fn new(
        files: &impl Files,
        classifier: &Classifier,
        json: Option<impl Write>,
    ) -> io::Result<Self> {
        let (mut job, mut lost) = (files.job().clone(), 0);
        let mut json = json.map(|out| Writer::begin(out, &job)).transpose()?;
        let (mut summing, mut plots) = (Summing::default(), Plots::new(job.duration));
        files.for_each(&mut |mut file| {
            let class = classifier.classify(&mut file);
            summing.add(class, &file);
            lost += u64::from(file.end == Some(End::Lost));
            plots.add(class, &file);
            json.as_mut().map_or(Ok(()), |json| json.add(&file))
        })?;
        let summary = summing.finish();
        json.map(|json| json.finish(&summary)).transpose()?;
        job.unseen.extend((lost > 0).then(|| {
            let cause = "were moved or removed from outside, or lie in a container's own mounts";
            format!("the last sizes and the deaths of {} files that {cause}", count(lost))
        }));
        Ok(Self { job, summary, plots })
    }

    /// One page that needs no other file, and has no script.
    pub fn html(&self) -> String {
        page::page(self).into_string()
    }

    fn headline(&self) -> String {
        let sum = |of: fn(&Row) -> u64| self.summary.classes.iter().map(of).sum::<u64>();
        format!(
            "{} wrote {} files in {}, of which {} are still alive",
            self.job.program,
            count(sum(|row| row.files)),
            seconds(self.job.duration),
            count(sum(|row| row.alive)),
        )
    }

    /// The head and the rows. `name` is the title of the groups' names, if they have any.
    fn table(&self, name: Option<&str>, rows: &[Row]) -> Vec<Vec<String>> {
        let lifetime = |it: Option<f64>| it.map_or("-".into(), seconds);
        let cells = |row: &Row| {
            [
                row.class.to_string(),
                row.medium.to_string(),
                count(row.files),
                count(row.alive),
                bytes(row.bytes),
                bytes(row.written),
                bytes(row.peak_live_bytes),
                bytes(row.size_p50),
                count(row.syncs),
                lifetime(row.lifetime_p50),
                lifetime(row.lifetime_p90),
                lifetime(row.lifetime_p99),
                Printable(&row.name).to_string(),
            ]
        };
        let head = "class,in,files,alive,bytes,written,peak live,size p50,syncs,life p50,p90,p99";
        let head: Vec<_> = head.split(',').chain(name).map(String::from).collect();
        let shown = |cells: &[String]| {
            let cells = cells.iter().zip(&head).filter(|it| self.job.exact || it.1 != "written");
            cells.map(|it| it.0.clone()).collect()
        };
        [shown(&head)].into_iter().chain(rows.iter().map(|row| shown(&cells(row)))).collect()
    }

    fn has_phases(&self) -> bool {
        self.job.phases.len() > 1
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Summary { classes, by_phase, by_pattern } = &self.summary;
        writeln!(f, "{}", Printable(&self.headline()))?;
        let largest = &by_pattern[..by_pattern.len().min(PATTERNS_IN_TERMINAL)];
        let by_phase = if self.has_phases() { &by_phase[..] } else { &[] };
        for (name, rows) in
            [(None, &classes[..]), (Some("phase"), by_phase), (Some("path"), largest)]
        {
            if !rows.is_empty() {
                write!(f, "\n{}", text::table(&self.table(name, rows)))?;
            }
        }
        writeln!(f, "\nNot seen:")?;
        self.job.unseen.iter().try_for_each(|it| writeln!(f, "- {}", Printable(it)))
    }
}
