//! Makes the values of a batch's fields. Python then wraps them for its array library.

use arrow_array::{Array, RecordBatch};
use forebay_dataset::Dataset;
use forebay_loader::{Batch, Foreign, Item, Origin, Output, Target, TokenField, Wanted};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};
use pyo3::{IntoPyObjectExt, intern};

use crate::arrays;
use crate::dataset::Table;

#[derive(Clone)]
pub(crate) enum Field {
    /// A list with each view.
    Image,
    /// The nth of the outputs.
    Tokens(usize),
    Label,
    Row,
    Source,
    Key,
    Target,
    /// The nth of the stored fields that are wanted.
    Bytes(usize),
    /// The same, end to end in one array.
    Array(usize),
    Column(String),
}

impl Field {
    /// Notes in `wanted` what it needs. `name` is a field of every dataset, or else a mix's `source`.
    pub fn new(
        name: &str,
        datasets: &[Dataset],
        is_mix: bool,
        is_text: bool,
        wanted: &mut Wanted,
    ) -> Self {
        let (dataset, meta) = (&datasets[0], datasets[0].meta());
        let tokens = [
            ("tokens", TokenField::Ids),
            ("positions", TokenField::Positions),
            ("documents", TokenField::Documents),
        ];
        if let Some((_, field)) = tokens.into_iter().find(|it| it.0 == name && meta.cut.is_some()) {
            wanted.tokens.push(field);
            return Self::Tokens(wanted.tokens.len() - 1);
        }
        let (flag, field) = match name {
            "image" => (&mut wanted.images, Self::Image),
            "label" if dataset.has_labels() => (&mut wanted.labels, Self::Label),
            "target" if meta.has_boxes => (&mut wanted.targets, Self::Target),
            "row" => return Self::Row,
            "key" => return Self::Key,
            "source" if is_mix => return Self::Source,
            _ if !meta.stored.iter().any(|it| it == name) => return Self::Column(name.into()),
            _ => {
                wanted.stored.push((name.into(), is_text));
                let nth = wanted.stored.len() - 1;
                return if meta.array.is_some() { Self::Array(nth) } else { Self::Bytes(nth) };
            }
        };
        *flag = true;
        field
    }

    /// What Python's side must do with the value.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Image => "images",
            Self::Label | Self::Row | Self::Source | Self::Tokens(_) => "numbers",
            Self::Key | Self::Bytes(_) => "list",
            Self::Target => "targets",
            Self::Array(_) => "array",
            Self::Column(_) => "column",
        }
    }

    /// For a field that leaves the batch whole.
    pub fn value<'py>(
        &self,
        py: Python<'py>,
        datasets: &[Dataset],
        batch: &Batch,
    ) -> PyResult<Bound<'py, PyAny>> {
        let numbers = |of: fn(&Origin) -> usize| {
            Ok(PyArray1::from_iter(py, batch.origins.iter().map(|it| of(it) as i64)).into_any())
        };
        match (self, &batch.soft_labels) {
            (Self::Label, Some(shares)) => {
                let classes = shares.len().checked_div(batch.labels.len()).unwrap_or(0);
                Ok(PyArray1::from_slice(py, shares)
                    .reshape([batch.labels.len(), classes])?
                    .into_any())
            }
            (Self::Label, None) => Ok(PyArray1::from_slice(py, &batch.labels).into_any()),
            (Self::Row, _) => numbers(|it| it.row),
            (Self::Source, _) => numbers(|it| it.source),
            (Self::Key, _) => {
                let keys = batch.origins.iter().map(|it| datasets[it.source].key(it.row));
                PyList::new(py, keys).map(Bound::into_any)
            }
            (&Self::Bytes(nth), _) => {
                let files =
                    batch.stored[nth].iter().map(|it| it.as_ref().map(|it| PyBytes::new(py, it)));
                PyList::new(py, files).map(Bound::into_any)
            }
            (&Self::Array(nth), _) => {
                let samples: Vec<&[u8]> =
                    batch.stored[nth].iter().flatten().map(Vec::as_slice).collect();
                Ok(PyArray1::from_vec(py, samples.concat()).into_any())
            }
            (Self::Column(name), _) => {
                column(name, datasets, &batch.origins)?.into_bound_py_any(py)
            }
            (Self::Image | Self::Tokens(_) | Self::Target, _) => {
                unreachable!("their memory is handed over")
            }
        }
    }
}

pub(crate) fn values<'py>(
    py: Python<'py>,
    fields: &[Field],
    datasets: &[Dataset],
    mut batch: Batch,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let outputs = batch.outputs.drain(..).map(|it| output(py, it)).collect::<PyResult<Vec<_>>>()?;
    let targets = batch.targets.drain(..).map(|it| target(py, it)).collect::<PyResult<Vec<_>>>()?;
    let value = |field: &Field| match *field {
        Field::Image => (&outputs).into_bound_py_any(py),
        Field::Tokens(nth) => Ok(outputs[nth].clone()),
        Field::Target => (&targets).into_bound_py_any(py),
        _ => field.value(py, datasets, &batch),
    };
    fields.iter().map(value).collect()
}

fn column(name: &str, datasets: &[Dataset], origins: &[Origin]) -> PyResult<Table> {
    let mut rows = vec![Vec::new(); datasets.len()];
    let place = |it: &Origin| {
        rows[it.source].push(it.row);
        (it.source, rows[it.source].len() - 1)
    };
    let places: Vec<_> = origins.iter().map(place).collect();
    let parts: Vec<_> =
        datasets.iter().zip(rows).map(|(it, rows)| it.column(name, &rows)).collect();
    let parts: Vec<&dyn Array> = parts.iter().map(|it| &**it).collect();
    let table = arrow_select::interleave::interleave(&parts, &places)
        .and_then(|it| RecordBatch::try_from_iter([(name, it)]));
    let differs = |error| PyValueError::new_err(format!("the datasets differ in {name}: {error}"));
    Ok(Table(vec![table.map_err(differs)?]))
}

pub(crate) fn object(py: Python, foreign: Foreign) -> Bound<PyAny> {
    foreign.downcast::<Py<PyAny>>().expect("our callbacks return nothing else").into_bound(py)
}

/// In a list, what a callback has returned is a tuple of one, unlike the native arrays.
fn output(py: Python, output: Output) -> PyResult<Bound<PyAny>> {
    let item = |item| match item {
        Item::Native(stack) => arrays::to_array(py, stack, false),
        Item::Foreign(foreign) => (object(py, foreign),).into_bound_py_any(py),
    };
    match output {
        Output::Stacked(stack) => arrays::to_array(py, stack, true),
        Output::Each(items) => {
            items.into_iter().map(item).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
    }
}

fn target(py: Python, target: Target) -> PyResult<Bound<PyDict>> {
    let (dict, count) = (PyDict::new(py), target.labels.len());
    let original_size = [target.original_size.height as i64, target.original_size.width as i64];
    dict.set_item(
        intern!(py, "boxes"),
        PyArray1::from_slice(py, target.boxes.as_flattened()).reshape([count, 4])?,
    )?;
    dict.set_item(intern!(py, "labels"), PyArray1::from_slice(py, &target.labels))?;
    dict.set_item(intern!(py, "image_id"), target.image_id)?;
    dict.set_item(intern!(py, "area"), PyArray1::from_slice(py, &target.areas))?;
    dict.set_item(intern!(py, "iscrowd"), PyArray1::from_slice(py, &target.crowds))?;
    dict.set_item(intern!(py, "orig_size"), PyArray1::from_slice(py, &original_size))?;
    if let Some(masks) = target.masks {
        let shape = [count, target.size.height, target.size.width];
        dict.set_item(intern!(py, "masks"), PyArray1::from_vec(py, masks).reshape(shape)?)?;
    }
    Ok(dict)
}
