//! Sums over files, in memory that does not grow with their number.

mod peak;
mod spread;

use std::collections::BTreeMap;

pub(crate) use peak::Peak;
use serde::Serialize;
use spread::Spread;

use crate::{Class, File, Medium};

/// Further phases or patterns share one row.
const MOST_GROUPS: usize = 500;
const OTHERS: &str = "(others)";

/// The figures of a group of files. Lifetimes are of those that have died.
#[derive(Clone, Serialize)]
pub(crate) struct Row {
    /// The phase or the pattern, if the group has one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub class: Class,
    pub medium: Medium,
    pub files: u64,
    pub alive: u64,
    pub bytes: u64,
    pub written: u64,
    pub peak_live_bytes: u64,
    pub syncs: u64,
    pub size_p50: u64,
    pub size_max: u64,
    pub lifetime_p50: Option<f64>,
    pub lifetime_p90: Option<f64>,
    pub lifetime_p99: Option<f64>,
}

#[derive(Serialize)]
pub(crate) struct Summary {
    pub classes: Vec<Row>,
    pub by_phase: Vec<Row>,
    /// The most bytes first.
    pub by_pattern: Vec<Row>,
}

#[derive(Default)]
struct Tally {
    first_birth: f64,
    files: u64,
    bytes: u64,
    written: u64,
    syncs: u64,
    size_max: u64,
    peak: Peak,
    sizes: Spread,
    lifetimes: Spread,
}

#[derive(Default)]
struct Groups(BTreeMap<String, BTreeMap<(Medium, Class), Tally>>);

impl Groups {
    fn add(&mut self, name: &str, class: Class, file: &File) {
        let name =
            if self.0.len() < MOST_GROUPS || self.0.contains_key(name) { name } else { OTHERS };
        let group = self.0.entry(name.into()).or_default().entry((file.medium, class));
        let tally = group.or_insert_with(|| Tally { first_birth: file.born, ..Tally::default() });
        tally.files += 1;
        tally.bytes = tally.bytes.saturating_add(file.bytes());
        tally.written = tally.written.saturating_add(file.traffic());
        tally.syncs = tally.syncs.saturating_add(file.syncs);
        tally.size_max = tally.size_max.max(file.size);
        tally.peak.add(file.born, file.died, file.bytes());
        tally.sizes.add(file.size as f64);
        file.lifetime().into_iter().for_each(|it| tally.lifetimes.add(it));
    }

    /// The groups in the order of their first files.
    fn rows(self) -> Vec<Row> {
        let mut groups: Vec<_> = self.0.into_iter().collect();
        // Times are not negative, so their bits sort as they do.
        groups
            .sort_by_key(|(_, tallies)| tallies.values().map(|it| it.first_birth.to_bits()).min());
        let rows = |(name, tallies): (String, BTreeMap<_, Tally>)| {
            tallies.into_iter().map(move |((medium, class), it)| Row {
                name: name.clone(),
                class,
                medium,
                files: it.files,
                alive: it.files - it.lifetimes.count(),
                bytes: it.bytes,
                written: it.written,
                peak_live_bytes: it.peak.most(),
                syncs: it.syncs,
                size_p50: it.sizes.percentile(50).unwrap_or(0.0) as u64,
                size_max: it.size_max,
                lifetime_p50: it.lifetimes.percentile(50),
                lifetime_p90: it.lifetimes.percentile(90),
                lifetime_p99: it.lifetimes.percentile(99),
            })
        };
        groups.into_iter().flat_map(rows).collect()
    }
}

#[derive(Default)]
pub(crate) struct Summing {
    classes: Groups,
    phases: Groups,
    patterns: Groups,
}

impl Summing {
    /// Files come in the order of their birth.
    pub fn add(&mut self, class: Class, file: &File) {
        self.classes.add("", class, file);
        self.phases.add(&file.phase, class, file);
        self.patterns.add(&pattern(&file.path), class, file);
    }

    pub fn finish(self) -> Summary {
        let mut by_pattern = self.patterns.rows();
        by_pattern.sort_by_key(|row| std::cmp::Reverse((row.written, row.files)));
        Summary { classes: self.classes.rows(), by_phase: self.phases.rows(), by_pattern }
    }
}

/// A path with `*` for its counters and random names, which its siblings share.
fn pattern(path: &str) -> String {
    let mut pattern = String::with_capacity(path.len());
    let is_separator = |c: char| !c.is_ascii_alphanumeric();
    for part in path.split_inclusive(is_separator) {
        let word = part.trim_end_matches(is_separator);
        let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_temporary = word.starts_with("tmp") && word.len() > 3;
        let is_hash = word.len() == 2 && word.bytes().all(|it| it.is_ascii_hexdigit());
        let kept = match stem.contains(|c: char| c.is_ascii_digit()) {
            _ if is_temporary => "tmp",
            _ if is_hash && part.ends_with('/') || word.len() >= 24 => "",
            true => "",
            false => stem,
        };
        pattern.extend([kept, if kept == word { "" } else { "*" }, &part[word.len()..]]);
    }
    pattern
}

#[cfg(test)]
mod tests {
    #[test]
    fn siblings_share_a_pattern() {
        let cases = [
            ("/dev/shm/torch_812_99173_4", "/dev/shm/torch_*_*_*"),
            ("/out/global_step20/größe.pt", "/out/global_step*/größe.pt"),
            ("/tmp/tmpxkqz/ab/0f3a9c", "/tmp/tmp*/*/*"),
        ];
        cases.into_iter().for_each(|(path, pattern)| assert_eq!(super::pattern(path), pattern));
    }
}
