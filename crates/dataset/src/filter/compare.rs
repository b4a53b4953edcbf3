//! Values, and how two of them are compared.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_arith::boolean::or_kleene;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, Datum, UInt32Array};
use arrow_cast::{CastOptions, cast, cast_with_options};
use arrow_schema::{ArrowError, DataType};
use arrow_select::take::take;

use super::{Complaint, Outcome};

/// A column, or a constant that stands for one.
#[derive(Clone)]
pub(super) struct Value {
    pub array: ArrayRef,
    pub is_constant: bool,
}

impl Datum for Value {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_constant)
    }
}

/// What messages call a type.
pub(super) fn kind(of: &DataType) -> String {
    match of {
        DataType::Dictionary(_, values) => kind(values),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            format!("list of {}", kind(item.data_type()))
        }
        DataType::Boolean => "true or false".into(),
        DataType::Struct(_) => "record".into(),
        _ if of.is_string() => "text".into(),
        _ if of.is_numeric() => "number".into(),
        _ if of.is_temporal() => "time".into(),
        other => other.to_string().to_lowercase(),
    }
}

impl Value {
    pub fn constant(array: impl Array + 'static) -> Self {
        Self { array: Arc::new(array), is_constant: true }
    }

    pub fn column(array: ArrayRef) -> Self {
        Self { array, is_constant: false }
    }

    pub fn kind(&self) -> String {
        kind(self.array.data_type())
    }

    /// Another value of the same length.
    pub fn with(&self, array: ArrayRef) -> Self {
        Self { array, is_constant: self.is_constant }
    }

    fn cast(&self, to: &DataType) -> Outcome<Self> {
        Ok(self.with(cast_with_options(
            &self.array,
            to,
            &CastOptions { safe: false, ..CastOptions::default() },
        )?))
    }

    /// The items of all its lists, and where each row's begin.
    pub fn as_list(&self) -> Option<arrow_array::LargeListArray> {
        let (DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)) =
            self.array.data_type()
        else {
            return None;
        };
        Some(cast(&self.array, &DataType::LargeList(item.clone())).ok()?.as_list().clone())
    }

    pub fn spread(&self, rows: usize) -> Outcome<ArrayRef> {
        match self.is_constant {
            true => Ok(take(&self.array, &UInt32Array::from_value(0, rows), None)?),
            false => Ok(self.array.clone()),
        }
    }
}

/// Both in one type. Text never silently becomes a number.
fn unify(left: &Value, right: &Value) -> Outcome<(Value, Value)> {
    use DataType::*;
    let types = [left.array.data_type(), right.array.data_type()];
    let common = match types {
        [Null, Null] => Boolean,
        [Null, other] | [other, Null] => other.clone(),
        _ if left.kind() == "text" && right.kind() == "text" => LargeUtf8,
        [a, b] if a.is_integer() && b.is_integer() => Int64,
        // A stored 0.1 of 32 bits must equal the 0.1 that the user writes.
        [Float32, b] if right.is_constant && b.is_numeric() => Float32,
        [a, Float32] if left.is_constant && a.is_numeric() => Float32,
        [a, b] if a.is_numeric() && b.is_numeric() => Float64,
        [Boolean, b] | [b, Boolean] if b.is_integer() => Int64,
        [time, text] | [text, time] if time.is_temporal() && text.is_string() => time.clone(),
        [a, b] if a == b && !a.is_nested() => a.clone(),
        _ => {
            return Err(Complaint(format!("cannot compare {} with {}", left.kind(), right.kind())));
        }
    };
    Ok((left.cast(&common)?, right.cast(&common)?))
}

pub(super) fn combine<T: Into<ArrayRefOf>>(
    left: &Value,
    right: &Value,
    kernel: impl Fn(&dyn Datum, &dyn Datum) -> Result<T, ArrowError>,
) -> Outcome<Value> {
    let (left, right) = unify(left, right)?;
    Ok(Value {
        array: kernel(&left, &right)?.into().0,
        is_constant: left.is_constant && right.is_constant,
    })
}

/// What either kind of kernel returns.
pub(super) struct ArrayRefOf(ArrayRef);

impl From<BooleanArray> for ArrayRefOf {
    fn from(array: BooleanArray) -> Self {
        Self(Arc::new(array))
    }
}

impl From<ArrayRef> for ArrayRefOf {
    fn from(array: ArrayRef) -> Self {
        Self(array)
    }
}

/// Whether `value` equals one of `choices`, or an item of one that is a list.
pub(super) fn is_among(value: &Value, choices: &[Value], rows: usize) -> Outcome<BooleanArray> {
    if let Some(found) = look_up(&value.spread(rows)?, choices) {
        return Ok(found);
    }
    choices.iter().try_fold(BooleanArray::from(vec![false; rows]), |so_far, choice| {
        let found = match choice.as_list() {
            Some(list) => {
                let owners = list
                    .offsets()
                    .lengths()
                    .zip(0u32..)
                    .flat_map(|(len, row)| std::iter::repeat_n(row, len));
                let owners = UInt32Array::from_iter_values(
                    std::iter::repeat_n(0, list.offsets()[0] as usize).chain(owners),
                );
                let wanted = if value.is_constant {
                    value.clone()
                } else {
                    value.with(take(&value.array, &owners, None)?)
                };
                let items = Value::column(list.values().slice(0, owners.len()));
                any_item(&list, combine(&wanted, &items, arrow_ord::cmp::eq)?.array.as_boolean())
            }
            None => combine(value, choice, arrow_ord::cmp::eq)?.spread(rows)?.as_boolean().clone(),
        };
        Ok(or_kleene(&so_far, &found)?)
    })
}

/// For each list, whether any of its items is marked.
pub(super) fn any_item(list: &arrow_array::LargeListArray, marks: &BooleanArray) -> BooleanArray {
    let has_mark = |ends: &[i64]| {
        (ends[0] as usize..ends[1] as usize).any(|it| marks.is_valid(it) && marks.value(it))
    };
    BooleanArray::new(list.offsets().windows(2).map(has_mark).collect(), list.nulls().cloned())
}

/// The quick way for a long list of texts or whole numbers.
fn look_up(column: &ArrayRef, choices: &[Value]) -> Option<BooleanArray> {
    let constants = choices.iter().map(|choice| Some(&choice.array).filter(|_| choice.is_constant));
    if kind(column.data_type()) == "text" {
        let set: HashSet<_> = constants
            .map(|it| Some(it?.as_string_opt::<i64>()?.value(0)))
            .collect::<Option<_>>()?;
        let column = cast(column, &DataType::LargeUtf8).ok()?;
        return Some(BooleanArray::from_unary(column.as_string::<i64>(), |it| set.contains(it)));
    }
    let set: HashSet<_> = constants
        .map(|it| Some(it?.as_primitive_opt::<Int64Type>()?.value(0)))
        .collect::<Option<_>>()?;
    let column = cast(column, &DataType::Int64).ok().filter(|_| column.data_type().is_integer())?;
    Some(BooleanArray::from_unary(column.as_primitive::<Int64Type>(), |it| set.contains(&it)))
}
