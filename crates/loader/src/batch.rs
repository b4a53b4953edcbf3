//! What the consumer receives.

use forebay_image::{Dtype, Format, Size};

use crate::buffer::Buffer;
use crate::{BadSample, Error, Foreign, Origin, Target};

/// The samples of one step.
#[derive(Default)]
pub struct Batch {
    /// Each view of their images, or each field that is made from their tokens.
    pub outputs: Vec<Output>,
    /// Their datasets and rows.
    pub origins: Vec<Origin>,
    /// Their labels; empty unless they are wanted.
    pub labels: Vec<i64>,
    /// If batches are mixed, each sample's share of each class.
    pub soft_labels: Option<Vec<f32>>,
    /// For each stored field that is wanted, each sample's bytes, unless it lacks the field.
    pub stored: Vec<Vec<Option<Vec<u8>>>>,
    /// Their targets, if those are wanted.
    pub targets: Vec<Target>,
    /// What the callback for batches has returned.
    pub called: Option<Foreign>,
    /// The bad samples that were left out or replaced.
    pub skipped: Vec<BadSample>,
}

/// One array for each sample.
pub enum Output {
    /// All have one shape.
    Stacked(Stack),
    /// They differ, or a callback has made some.
    Each(Vec<Item>),
}

/// One sample's part of an output.
pub enum Item {
    /// A stack of one.
    Native(Stack),
    /// Whatever a callback has returned.
    Foreign(Foreign),
}

/// How one sample's array lies in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// An image.
    Image(Format),
    /// So many 64-bit integers.
    Integers(usize),
}

impl Shape {
    /// The bytes that it takes.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Image(format) => format.bytes(),
            Self::Integers(len) => len * size_of::<i64>(),
        }
    }
}

/// Arrays of one shape, one after the other, in memory that nothing else writes.
pub struct Stack {
    shape: Shape,
    count: usize,
    buffer: Buffer,
}

impl Stack {
    pub(crate) fn new(shape: Shape, count: usize, buffer: Buffer) -> Self {
        assert!(buffer.len() >= count * shape.bytes());
        Self { shape, count, buffer }
    }

    /// Room for one array.
    pub(crate) fn single(shape: Shape) -> Result<Self, Error> {
        Ok(Self::new(shape, 1, Buffer::new(shape.bytes())?))
    }

    /// One channels-last image from three planes of `dtype`.
    pub fn from_planes<T: bytemuck::Pod>(
        planes: &[T],
        size: Size,
        dtype: Dtype,
    ) -> Result<Self, Error> {
        let mut stack = Self::single(Shape::Image(Format { size, dtype, channels_last: true }))?;
        let pixels = bytemuck::cast_slice_mut(stack.bytes_mut()).as_chunks_mut().0;
        let [red, green, blue] = [0, 1, 2].map(|c| &planes[c * size.area()..][..size.area()]);
        for (pixel, ((&red, &green), &blue)) in
            pixels.iter_mut().zip(red.iter().zip(green).zip(blue))
        {
            *pixel = [red, green, blue];
        }
        Ok(stack)
    }

    /// The shape of each array.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The number of arrays.
    pub fn count(&self) -> usize {
        self.count
    }

    /// All their bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.count * self.shape.bytes()]
    }

    /// All their bytes. They stay in place when the stack is moved.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.count * self.shape.bytes()]
    }
}
