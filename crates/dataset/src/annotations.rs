//! The boxes and masks of a row.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int64Type, UInt32Type};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::{BooleanBuffer, ScalarBuffer};

use crate::Dataset;

/// For each object, its polygons, each a list of x and y in turn.
pub(crate) const MASK_POLYGONS: &str = "_mask_polygons";
/// For each object, nothing, or a height, a width and the lengths of runs down the columns.
pub(crate) const MASK_RUNS: &str = "_mask_runs";

/// The objects in one image.
pub struct Annotations<'a> {
    /// The image's id.
    pub image_id: i64,
    /// The width and height that the coordinates refer to, if they are stated.
    pub size: Option<(usize, usize)>,
    /// The same before a pack shrank the image.
    pub original_size: Option<(usize, usize)>,
    /// Left, top, right and bottom of each.
    pub boxes: ScalarBuffer<f32>,
    /// Their category ids.
    pub labels: ScalarBuffer<i64>,
    /// Which are crowds.
    pub crowds: BooleanBuffer,
    /// Their areas, as annotated.
    pub areas: ScalarBuffer<f32>,
    row: (&'a RecordBatch, usize),
}

/// An object's mask. It has polygons or runs, or neither if there is no mask.
pub struct Outline {
    /// Each is a list of x and y in turn.
    pub polygons: Vec<ScalarBuffer<f64>>,
    /// Nothing, or a height, a width and the lengths of runs down the columns.
    pub runs: ScalarBuffer<u32>,
}

fn item(list: &dyn Array, at: usize) -> ArrayRef {
    list.as_list::<i32>().value(at)
}

impl Dataset {
    /// Only for a dataset that has boxes.
    pub fn annotations(&self, row: usize) -> Annotations<'_> {
        let (chunk, at) = self.index().chunk_of(row);
        let batch = &chunk.batch;
        let number = |name: &str| {
            let column = batch.column_by_name(name).filter(|column| column.is_valid(at))?;
            Some(column.as_primitive::<Int64Type>().value(at))
        };
        let size = |width, height| Some((number(width)? as usize, number(height)? as usize));
        Annotations {
            image_id: number("image_id").unwrap_or_default(),
            size: size("width", "height"),
            original_size: size("original_width", "original_height"),
            boxes: item(&batch["boxes"], at)
                .as_fixed_size_list()
                .values()
                .as_primitive::<Float32Type>()
                .values()
                .clone(),
            labels: item(&batch["labels"], at).as_primitive::<Int64Type>().values().clone(),
            crowds: item(&batch["iscrowd"], at).as_boolean().values().clone(),
            areas: item(&batch["area"], at).as_primitive::<Float32Type>().values().clone(),
            row: (batch, at),
        }
    }
}

impl Annotations<'_> {
    /// The mask of the object with this number.
    pub fn outline(&self, object: usize) -> Outline {
        let (batch, at) = self.row;
        let polygons = item(&item(&batch[MASK_POLYGONS], at), object);
        let points =
            |number| item(&polygons, number).as_primitive::<Float64Type>().values().clone();
        Outline {
            polygons: (0..polygons.len()).map(points).collect(),
            runs: item(&item(&batch[MASK_RUNS], at), object)
                .as_primitive::<UInt32Type>()
                .values()
                .clone(),
        }
    }
}
