//! Writes JPEGs that can be entered in the middle, through TurboJPEG.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use turbojpeg_sys as tj;

use crate::Error;

/// A window starts decoding at the restart marker before it. Each costs about four bytes.
const RESTART_PIXELS: c_int = 64;
/// Up to here an image is decoded whole, and building tables of its own would take longer than
/// they save.
const THUMBNAIL_PIXELS: usize = 128 * 128;

/// The same coefficients and metadata in one scan with restart markers.
pub fn transcode(file: &[u8]) -> Result<Vec<u8>, Error> {
    let mut codec = Codec::new(tj::TJINIT_TJINIT_TRANSFORM)?;
    // SAFETY: the handle is live, and the file is only read.
    let status = unsafe { tj::tj3DecompressHeader(codec.handle, file.as_ptr(), file.len() as _) };
    codec.check(status)?;
    let [width, height, sampling] = [
        tj::TJPARAM_TJPARAM_JPEGWIDTH,
        tj::TJPARAM_TJPARAM_JPEGHEIGHT,
        tj::TJPARAM_TJPARAM_SUBSAMP,
    ]
    // SAFETY: the handle is live.
    .map(|parameter| unsafe { tj::tj3Get(codec.handle, parameter as c_int) });
    let mcu_width = match sampling {
        tj::TJSAMP_TJSAMP_420 | tj::TJSAMP_TJSAMP_422 => 16,
        tj::TJSAMP_TJSAMP_411 => 32,
        _ => 8,
    };
    codec.lay_out(width as usize * height as usize, mcu_width)?;
    // Reading the header has set these to what the source is.
    codec.set(tj::TJPARAM_TJPARAM_PROGRESSIVE, 0)?;
    codec.set(tj::TJPARAM_TJPARAM_ARITHMETIC, 0)?;
    // SAFETY: all zeros is the transform that changes nothing. The library allocates the output,
    // which the codec owns from then on.
    let status = unsafe {
        let (unchanged, Codec { handle, out, len }) = (std::mem::zeroed(), &mut codec);
        tj::tj3Transform(*handle, file.as_ptr(), file.len() as _, 1, out, len, &unchanged)
    };
    codec.finish(status)
}

/// Compresses tightly packed RGB rows, with chroma at half the resolution.
pub fn encode(pixels: &[u8], width: usize, height: usize, quality: u8) -> Result<Vec<u8>, Error> {
    assert!(pixels.len() >= 3 * width * height && c_int::try_from(width * height).is_ok());
    let mut codec = Codec::new(tj::TJINIT_TJINIT_COMPRESS)?;
    codec.set(tj::TJPARAM_TJPARAM_QUALITY, quality.into())?;
    codec.set(tj::TJPARAM_TJPARAM_SUBSAMP, tj::TJSAMP_TJSAMP_420)?;
    codec.lay_out(width * height, 16)?;
    let (width, height, Codec { handle, out, len }) = (width as c_int, height as c_int, &mut codec);
    // SAFETY: `pixels` holds the image, as asserted, and the codec owns the output.
    let status = unsafe {
        tj::tj3Compress8(*handle, pixels.as_ptr(), width, 0, height, tj::TJPF_TJPF_RGB, out, len)
    };
    codec.finish(status)
}

struct Codec {
    handle: tj::tjhandle,
    out: *mut u8,
    len: tj::size_t,
}

impl Codec {
    fn new(purpose: tj::TJINIT) -> Result<Self, Error> {
        // SAFETY: it has no preconditions.
        let handle = unsafe { tj::tj3Init(purpose as c_int) };
        if handle.is_null() {
            return Err(Error("there is no memory for the encoder".into()));
        }
        Ok(Self { handle, out: null_mut(), len: 0 })
    }

    fn lay_out(&self, pixels: usize, mcu_width: c_int) -> Result<(), Error> {
        let is_large = c_int::from(pixels > THUMBNAIL_PIXELS);
        self.set(tj::TJPARAM_TJPARAM_OPTIMIZE, is_large)?;
        self.set(tj::TJPARAM_TJPARAM_RESTARTBLOCKS, is_large * RESTART_PIXELS / mcu_width)
    }

    fn set(&self, parameter: tj::TJPARAM, value: c_int) -> Result<(), Error> {
        // SAFETY: the handle is live, and the library checks the value.
        self.check(unsafe { tj::tj3Set(self.handle, parameter as c_int, value) })
    }

    fn check(&self, status: c_int) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the handle holds a terminated message.
        Err(Error(
            unsafe { CStr::from_ptr(tj::tj3GetErrorStr(self.handle)) }.to_string_lossy().into(),
        ))
    }

    fn finish(self, status: c_int) -> Result<Vec<u8>, Error> {
        self.check(status)?;
        // SAFETY: after a success, the library has written `len` bytes there.
        Ok(unsafe { std::slice::from_raw_parts(self.out, self.len as usize) }.into())
    }
}

impl Drop for Codec {
    fn drop(&mut self) {
        // SAFETY: both came from the library, which takes a null buffer, and are not used again.
        unsafe {
            tj::tj3Free(self.out.cast());
            tj::tj3Destroy(self.handle);
        }
    }
}
