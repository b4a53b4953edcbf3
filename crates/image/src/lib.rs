//! Decoding and transforms, without I/O.
//!
//! A list of [`Transform`]s is cut into [`Pass`]es, usually one. For each sample a pass first
//! makes all its random choices, from the image's size alone. It then works backwards from the
//! output to the region of the source that it needs, so the decoder learns the crop before it
//! decodes and no step computes a pixel that a later one drops. Colour effects and warps then work
//! on planes of bytes. Flips, type conversion and normalisation happen in the single write to the batch.

mod decode;
mod draw;
mod effect;
mod encode;
mod gather;
mod geometry;
mod mask;
mod mix;
mod objects;
mod pass;
mod pixels;
mod resize;
mod store;
mod transform;
mod values;
mod vector;

pub use decode::{DecodeError, DecodeScratch, Encoded, RawLayout, exif_orientation, guarded};
pub use effect::{Amounts, Effect, Warp};
pub use encode::Rewriter;
pub use mask::MaskPainter;
pub use mix::Mix;
pub use objects::{BoxLimits, Object, Objects};
pub use pass::{Pass, RenderScratch, Rendering};
pub use pixels::{Rect, Size, View};
pub use store::{Dtype, Format};
pub use transform::{
    Erasure, Filter, IouCrop, Padding, PaddingMode, ResizeTo, Transform, TransformError,
};
pub use vector::vectorised;

/// The most pixels that an image may have, decoded or transformed. A 200-megapixel photo fits.
pub const MAX_PIXELS: usize = 1 << 28;
