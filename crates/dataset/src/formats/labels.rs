//! Turns a column of names or numbers into labels and classes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, Int64Array, LargeStringArray};
use arrow_cast::cast;
use arrow_schema::DataType;
use unicode_normalization::UnicodeNormalization;

use crate::error::{Outcome, refuse};

/// Larger labels are taken for identifiers, which get no list of classes.
pub(super) const MOST_CLASSES: i64 = 1 << 20;

pub(super) struct Classes {
    pub names: Vec<String>,
    labels: HashMap<String, i64>,
}

impl Classes {
    pub fn new(names: Vec<String>, place: &str) -> Outcome<Self> {
        let mut labels = HashMap::new();
        for (label, name) in (0..).zip(&names) {
            if labels.insert(name.clone(), label).is_some() {
                refuse!("{name:?} stands twice {place}");
            }
        }
        Ok(Self { names, labels })
    }

    pub fn label(&self, what: &str, name: &str) -> Outcome<i64> {
        let Some(&label) = self.labels.get(name) else {
            let shown = self.names[..self.names.len().min(10)].join(", ");
            let more = if self.names.len() > 10 { ", ..." } else { "" };
            refuse!("{what} {name:?} is not among the classes given ({shown}{more})");
        };
        Ok(label)
    }
}

/// Names are sorted into classes, as folders are. Numbers stay as they are, unless the source says
/// what they mean in `names` and the user has `given` another order. Anything else, such as a
/// regression target, stays a plain column with no classes.
pub(crate) fn labels(
    column: &ArrayRef,
    names: Option<Vec<String>>,
    given: Option<&[String]>,
) -> Outcome<(ArrayRef, Vec<String>)> {
    let is_whole = |numbers: ArrayRef| {
        numbers.as_primitive::<Float64Type>().iter().flatten().all(|it| it.fract() == 0.0)
    };
    let kind = column.data_type();
    if kind.is_string() {
        return from_names(cast(column, &DataType::LargeUtf8)?.as_string(), given);
    }
    if !(kind.is_integer()
        || *kind == DataType::Boolean
        || kind.is_floating() && is_whole(cast(column, &DataType::Float64)?))
    {
        return Ok((column.clone(), Vec::new()));
    }
    let column = cast(column, &DataType::Int64)?;
    let numbers = column.as_primitive::<Int64Type>();
    let is_own_number = |(label, name): (usize, &String)| *name == label.to_string();
    let names = names.filter(|names| !names.iter().enumerate().all(is_own_number));
    // Folders named by numbers are sorted as text, so there the class "2" has another label.
    let is_of_folders = |given: &&[String]| {
        given.iter().all(|it| it.parse::<i64>().is_ok())
            && !given.iter().enumerate().all(is_own_number)
    };
    if let Some(given) = given.filter(is_of_folders).filter(|_| names.is_none()) {
        let plain = given.iter().filter_map(|it| it.parse::<i64>().ok()).map(|it| it.to_string());
        let classes = Classes::new(plain.collect(), "in classes")?;
        let labels = numbers
            .iter()
            .map(|it| it.map(|it| classes.label("its class", &it.to_string())).transpose());
        return Ok((Arc::new(labels.collect::<Outcome<Int64Array>>()?), given.into()));
    }
    match (names, given) {
        (Some(names), Some(given)) if names != given => {
            let classes = Classes::new(given.into(), "in classes")?;
            let relabel = |label: i64| {
                names.get(label as usize).map_or(Ok(label), |it| classes.label("its class", it))
            };
            let labels = numbers.iter().map(|label| label.map(relabel).transpose());
            Ok((Arc::new(labels.collect::<Outcome<Int64Array>>()?), classes.names))
        }
        (Some(names), _) => Ok((column, names)),
        (None, given) => {
            let largest = numbers.iter().flatten().max().unwrap_or(-1);
            if let Some(given) =
                given.filter(|given| !given.is_empty() && largest >= given.len() as i64)
            {
                refuse!("it has the label {largest}, but only {} classes were given", given.len());
            }
            let own = || {
                (0..=largest)
                    .take_while(|_| largest < MOST_CLASSES)
                    .map(|it| it.to_string())
                    .collect()
            };
            Ok((column.clone(), given.map_or_else(own, Into::into)))
        }
    }
}

/// Names that differ only in surrounding spaces, or in how an accent is encoded, are one class.
fn from_names(
    column: &LargeStringArray,
    given: Option<&[String]>,
) -> Outcome<(ArrayRef, Vec<String>)> {
    let clean = |name: &str| name.trim().nfc().collect::<String>();
    let spellings =
        column.iter().flatten().filter(|it| !it.trim().is_empty()).collect::<HashSet<_>>();
    let spellings = BTreeSet::from_iter(spellings);
    let found =
        || spellings.iter().map(|it| clean(it)).collect::<BTreeSet<_>>().into_iter().collect();
    let names: Vec<String> = given.map_or_else(found, Into::into);
    let classes = Classes::new(names.iter().map(|it| clean(it)).collect(), "in classes")?;
    let labels = spellings.iter().map(|&it| Ok((it, classes.label("its class", &clean(it))?)));
    let labels = labels.collect::<Outcome<HashMap<_, _>>>()?;
    let column: Int64Array = column.iter().map(|name| labels.get(name?).copied()).collect();
    Ok((Arc::new(column), names))
}

/// What looks like a slip of the hand among the names of classes.
pub(super) fn doubts(classes: &[String]) -> Vec<String> {
    let outline =
        |name: &String| name.nfkc().collect::<String>().trim_end_matches('.').to_lowercase();
    let mut seen = HashMap::new();
    let twins = classes
        .iter()
        .find_map(|name| Some((seen.insert(outline(name), name).filter(|&it| it != name)?, name)));
    let (numbers, words): (Vec<_>, Vec<_>) =
        classes.iter().partition(|it| it.parse::<i64>().is_ok());
    let stray = words.first().filter(|_| words.len() == 1 && numbers.len() > 1);
    let twins = twins.map(|(one, other)| format!("{one:?} and {other:?} are two classes"));
    let stray = stray.map(|it| {
        format!("the label {it:?} is no number, so all labels are taken as names and numbered anew")
    });
    twins.into_iter().chain(stray).collect()
}
