//! Bare bytes get NumPy's header, so that other readers can make sense of them.

use forebay_dataset::{Meta, RawImage};

/// What each sample starts with. None unless the samples are arrays or raw images.
pub(crate) fn header(meta: &Meta) -> Option<Vec<u8>> {
    let (dtype, shape) = match (&meta.array, meta.raw_image) {
        (Some(array), _) => (&*array.dtype, array.shape.clone()),
        (_, Some(RawImage { width, height, channels, planar })) => {
            let shape = if planar { [channels, height, width] } else { [height, width, channels] };
            ("|u1", shape.map(|side| side as u64).into())
        }
        _ => return None,
    };
    let shape: String = shape.iter().map(|side| format!("{side},")).collect();
    let text = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape})}}");
    let len = (text.len() + 11).next_multiple_of(64) - 10;
    let padded = format!("{text:0$}\n", len - 1);
    Some([b"\x93NUMPY\x01\x00", &(len as u16).to_le_bytes()[..], padded.as_bytes()].concat())
}
