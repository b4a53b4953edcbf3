//! Makes the values of a batch's fields. Python then wraps them for its array library.

use arrow_array::RecordBatch;
use forebay_dataset::Dataset;
use forebay_loader::{Batch, Foreign, Images, Target, Wanted};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};
use pyo3::{IntoPyObjectExt, intern};

use crate::arrays;
use crate::dataset::Table;

#[derive(Clone)]
pub(crate) enum Field {
    Image,
    Label,
    Row,
    Key,
    Target,
    /// The nth of the stored fields that are wanted.
    Bytes(usize),
    /// The same, end to end in one array.
    Array(usize),
    Column(String),
}

impl Field {
    /// Notes in `wanted` what it needs. `name` is one of the dataset's fields.
    pub fn new(name: &str, dataset: &Dataset, wanted: &mut Wanted) -> Self {
        let meta = dataset.meta();
        let (flag, field) = match (name, meta.stored.iter().position(|it| it == name)) {
            ("image", _) => (&mut wanted.images, Self::Image),
            ("label", _) if dataset.has_labels() => (&mut wanted.labels, Self::Label),
            ("target", _) if meta.has_boxes => (&mut wanted.targets, Self::Target),
            ("row", _) => return Self::Row,
            ("key", _) => return Self::Key,
            (_, None) => return Self::Column(name.into()),
            (_, Some(number)) => {
                wanted.stored.push(number);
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
            Self::Label | Self::Row => "numbers",
            Self::Key | Self::Bytes(_) => "list",
            Self::Target => "targets",
            Self::Array(_) => "array",
            Self::Column(_) => "column",
        }
    }
}

pub(crate) fn values<'py>(
    py: Python<'py>,
    fields: &[Field],
    dataset: &Dataset,
    batch: Batch,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let images = images(py, batch.images)?;
    let targets =
        batch.targets.into_iter().map(|it| target(py, it)).collect::<PyResult<Vec<_>>>()?;
    let rows = || batch.rows.iter().map(|&row| row as usize);
    let value = |field: &Field| match field {
        Field::Image => Ok(images.clone()),
        Field::Label => Ok(PyArray1::from_slice(py, &batch.labels).into_any()),
        Field::Row => Ok(PyArray1::from_slice(py, &batch.rows).into_any()),
        Field::Key => PyList::new(py, rows().map(|row| dataset.key(row))).map(Bound::into_any),
        Field::Target => (&targets).into_bound_py_any(py),
        &Field::Bytes(nth) => {
            let files =
                batch.stored[nth].iter().map(|it| it.as_ref().map(|it| PyBytes::new(py, it)));
            PyList::new(py, files).map(Bound::into_any)
        }
        &Field::Array(nth) => {
            let samples: Vec<&[u8]> =
                batch.stored[nth].iter().flatten().map(Vec::as_slice).collect();
            Ok(PyArray1::from_vec(py, samples.concat()).into_any())
        }
        Field::Column(name) => {
            let column = RecordBatch::try_from_iter([(
                name,
                dataset.column(name, &rows().collect::<Vec<_>>()),
            )]);
            Table(vec![column.expect("one column has one length")]).into_bound_py_any(py)
        }
    };
    fields.iter().map(value).collect()
}

fn images(py: Python, images: Images) -> PyResult<Bound<PyAny>> {
    let object = |foreign: Foreign| {
        foreign.downcast::<Py<PyAny>>().expect("our callbacks return nothing else").into_bound(py)
    };
    let list: Vec<_> = match images {
        Images::Stacked(stack) => return arrays::to_array(py, stack, true),
        Images::Mixed(stacks) => {
            stacks.into_iter().map(|it| arrays::to_array(py, it, false)).collect::<PyResult<_>>()?
        }
        Images::Foreign(objects) => objects.into_iter().map(object).collect(),
    };
    PyList::new(py, list).map(Bound::into_any)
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
