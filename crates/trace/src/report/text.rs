//! Figures and tables for people.

use std::fmt::{self, Display, Write as _};
use std::io::Write as _;

/// Text from a file's name, with whatever a terminal would obey spelled out.
pub struct Printable<'a>(pub &'a str);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    }
}

pub(crate) fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

pub(crate) fn count(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", self::count(thousands), count % 1000),
    }
}

pub(crate) fn seconds(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..1.0 => (seconds * 1e3, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        _ => (seconds / 3600.0, "h"),
    };
    let digits = format!("{value:.*}", usize::from(value < 10.0));
    format!("{} {unit}", digits.trim_end_matches(".0"))
}

/// No cell holds a tab or a line break.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    let mut table = tabwriter::TabWriter::new(Vec::new());
    for row in rows {
        writeln!(table, "{}", row.join("\t")).expect("memory takes any write");
    }
    String::from_utf8_lossy(&table.into_inner().expect("memory takes any write")).into()
}
