//! Lets several threads fill one buffer, each its own part.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::buffer::Buffer;

/// A buffer that has been cut into slots. Only they reach its bytes until it is joined again.
pub(crate) struct Slab(Arc<Buffer>);

/// The sole access to one part of a slab.
pub(crate) struct Slot {
    bytes: NonNull<[u8]>,
    _keep_alive: Arc<Buffer>,
}

// SAFETY: a slot is a unique reference to plain bytes that it keeps alive.
unsafe impl Send for Slot {}

impl Slab {
    pub fn split(buffer: Buffer, slot_bytes: usize) -> (Self, Vec<Slot>) {
        let mut buffer = Arc::new(buffer);
        let bytes = Arc::get_mut(&mut buffer).expect("nobody else has it yet");
        let parts: Vec<_> = bytes.chunks_exact_mut(slot_bytes).map(NonNull::from).collect();
        let slot = |bytes| Slot { bytes, _keep_alive: buffer.clone() };
        let slots = parts.into_iter().map(slot).collect();
        (Self(buffer), slots)
    }

    /// The whole buffer, if every slot has been dropped.
    pub fn join(self) -> Option<Buffer> {
        Arc::into_inner(self.0)
    }
}

impl Deref for Slot {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the buffer is alive, and no other slot overlaps this one.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Slot {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the slot is borrowed exclusively.
        unsafe { self.bytes.as_mut() }
    }
}
