//! Turns a column of names or numbers into labels and classes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, Int64Array};
use arrow_cast::cast;
use arrow_schema::DataType;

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
        let column = cast(column, &DataType::LargeUtf8)?;
        let column = column.as_string::<i64>();
        let found = || {
            column.iter().flatten().collect::<BTreeSet<_>>().into_iter().map(String::from).collect()
        };
        let classes = Classes::new(given.map_or_else(found, Into::into), "in classes")?;
        let labels =
            column.iter().map(|name| name.map(|it| classes.label("its class", it)).transpose());
        return Ok((Arc::new(labels.collect::<Outcome<Int64Array>>()?), classes.names));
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
