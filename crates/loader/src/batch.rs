//! What the consumer receives.

use forebay_image::{Dtype, Format, Size};

use crate::buffer::Buffer;
use crate::{BadSample, Error, Foreign, Target};

/// The samples of one step.
pub struct Batch {
    /// Their images.
    pub images: Images,
    /// Their rows in the index.
    pub rows: Vec<i64>,
    /// Their labels; empty unless they are wanted.
    pub labels: Vec<i64>,
    /// For each stored field that is wanted, each sample's bytes, unless it lacks the field.
    pub stored: Vec<Vec<Option<Vec<u8>>>>,
    /// Their targets, if those are wanted.
    pub targets: Vec<Target>,
    /// The bad samples that were left out or replaced.
    pub skipped: Vec<BadSample>,
}

/// The images of a batch.
pub enum Images {
    /// All have one format.
    Stacked(Stack),
    /// They differ, so each is a stack of one.
    Mixed(Vec<Stack>),
    /// Whatever a callback at the end of the list made of each; empty without images.
    Foreign(Vec<Foreign>),
}

/// Images of one format, one after the other, in memory that nothing else writes.
pub struct Stack {
    format: Format,
    count: usize,
    buffer: Buffer,
}

impl Stack {
    pub(crate) fn new(format: Format, count: usize, buffer: Buffer) -> Self {
        assert!(buffer.len() >= count * format.bytes());
        Self { format, count, buffer }
    }

    /// Room for one image.
    pub(crate) fn single(format: Format) -> Result<Self, Error> {
        Ok(Self::new(format, 1, Buffer::new(format.bytes())?))
    }

    /// One channels-last image from three planes of `dtype`.
    pub fn from_planes<T: bytemuck::Pod>(
        planes: &[T],
        size: Size,
        dtype: Dtype,
    ) -> Result<Self, Error> {
        let mut stack = Self::single(Format { size, dtype, channels_last: true })?;
        let pixels = bytemuck::cast_slice_mut(stack.bytes_mut()).as_chunks_mut().0;
        let [red, green, blue] = [0, 1, 2].map(|c| &planes[c * size.area()..][..size.area()]);
        for (pixel, ((&red, &green), &blue)) in
            pixels.iter_mut().zip(red.iter().zip(green).zip(blue))
        {
            *pixel = [red, green, blue];
        }
        Ok(stack)
    }

    /// The format of each image.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The number of images.
    pub fn count(&self) -> usize {
        self.count
    }

    /// All their bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.count * self.format.bytes()]
    }

    /// All their bytes. They stay in place when the stack is moved.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.count * self.format.bytes()]
    }
}
