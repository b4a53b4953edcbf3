//! The index's own columns, as a pack has them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{ArrayRef, FixedSizeListArray, Float32Array, Int64Array, ListArray, RecordBatch};
use forebay_dataset::Dataset;
use forebay_image::Size;

use crate::sample::Sample;

type Columns = Vec<(String, ArrayRef)>;
type Shrunk = Option<(Size, Size)>;

/// Adds what readers of WebDataset cannot take from the index: the label, and the other columns.
pub(crate) fn describe(dataset: &Dataset, samples: &mut [Sample]) {
    let (rows, shrunk): (Vec<_>, Vec<_>) = samples.iter().map(|it| (it.row, it.shrunk)).unzip();
    let mut columns = of(dataset, &rows, &shrunk);
    columns.retain(|(name, _)| !(name.starts_with('_') || name == "label" && dataset.has_labels()));
    // Without columns, or with a type that JSON lacks, the index alone has them.
    let lines = RecordBatch::try_from_iter(columns).and_then(|batch| {
        let mut writer = arrow_json::LineDelimitedWriter::new(Vec::new());
        writer.write(&batch).map(|()| writer.into_inner())
    });
    let lines = lines.unwrap_or_default();
    let mut lines = lines.split_inclusive(|&byte| byte == b'\n');
    for sample in samples {
        if let Some(label) = dataset.label(sample.row).filter(|_| !sample.has("cls")) {
            sample.add("cls", label.to_string().into(), Vec::new(), 0);
        }
        if let Some(line) = lines.next().filter(|_| !sample.has("json")) {
            sample.add("json", line.into(), Vec::new(), 0);
        }
    }
}

/// The columns of these rows, with boxes moved along with images that were shrunk. Masks stay at the
/// original size, and are scaled as they are drawn.
pub(crate) fn of(dataset: &Dataset, rows: &[usize], shrunk: &[Shrunk]) -> Columns {
    let mut columns = dataset.own_columns(rows);
    if !dataset.meta().has_boxes {
        return columns;
    }
    let factors = |(from, to): (Size, Size)| {
        [to.width as f32 / from.width as f32, to.height as f32 / from.height as f32]
    };
    let factors: Vec<_> = shrunk.iter().map(|it| it.map_or([1.0; 2], factors)).collect();
    let width: fn(Size) -> i64 = |it| it.width as i64;
    for (name, side) in [("width", width), ("height", |it| it.height as i64)] {
        let original = format!("original_{name}");
        if columns.iter().all(|it| it.0 != original) {
            columns.push((original.clone(), Arc::new(Int64Array::new_null(rows.len()))));
        }
        update(&mut columns, name, |old| numbers(old, shrunk, |old, it| old.map(|_| side(it.1))));
        update(&mut columns, &original, |old| {
            numbers(old, shrunk, |old, it| old.or(Some(side(it.0))))
        });
    }
    update(&mut columns, "area", |old| scaled(old, |row, _| factors[row][0] * factors[row][1]));
    update(&mut columns, "boxes", |old| scaled(old, |row, at| factors[row][at % 2]));
    columns
}

fn update(columns: &mut Columns, name: &str, new: impl Fn(&ArrayRef) -> ArrayRef) {
    columns.iter_mut().filter(|it| it.0 == name).for_each(|it| it.1 = new(&it.1));
}

fn numbers(
    old: &ArrayRef,
    shrunk: &[Shrunk],
    new: impl Fn(Option<i64>, (Size, Size)) -> Option<i64>,
) -> ArrayRef {
    let pairs = old.as_primitive::<Int64Type>().iter().zip(shrunk);
    Arc::new(
        pairs.map(|(old, shrunk)| shrunk.map_or(old, |it| new(old, it))).collect::<Int64Array>(),
    )
}

/// Multiplies a list of numbers, or of boxes, by a factor for each row and place.
fn scaled(old: &ArrayRef, factor: impl Fn(usize, usize) -> f32) -> ArrayRef {
    let (field, offsets, items, nulls) = old.as_list::<i32>().clone().into_parts();
    let boxes = items.as_fixed_size_list_opt().cloned().map(FixedSizeListArray::into_parts);
    let (each, values) = boxes.as_ref().map_or((1, &items), |it| (it.1 as usize, &it.2));
    let mut values = values.as_primitive::<Float32Type>().values().to_vec();
    for (row, ends) in offsets.windows(2).enumerate() {
        (each * ends[0] as usize..each * ends[1] as usize)
            .for_each(|at| values[at] *= factor(row, at));
    }
    let mut items: ArrayRef = Arc::new(Float32Array::from(values));
    if let Some((field, len, _, nulls)) = boxes {
        items = Arc::new(FixedSizeListArray::new(field, len, items, nulls));
    }
    Arc::new(ListArray::new(field, offsets, items, nulls))
}
