//! A safe face on `shim.c`.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

// Links the libjpeg-turbo that the shim calls.
use turbojpeg_sys as _;

use crate::Error;
use crate::bands::{Band, BandReader};
use crate::huffman::TableSpec;
use crate::scan::{Block, ComponentSpec, ScanReader, ScanSpec};

/// What the shim has learned of the image.
#[repr(C)]
#[derive(Default)]
pub(crate) struct Frame {
    pub width: u32,
    pub height: u32,
    pub cmyk: bool,
    pub scalable: bool,
    exif: Option<NonNull<u8>>,
    exif_size: usize,
    pub croppable: bool,
    sequential: bool,
    data_offset: usize,
    restart_interval: u32,
    components: u32,
    blocks: [u32; 4],
    dc: [Option<NonNull<TableSpec>>; 4],
    ac: [Option<NonNull<TableSpec>>; 4],
}

type McuReader = unsafe extern "C" fn(*mut c_void, u32, *mut Block) -> bool;

#[repr(C)]
struct BandHooks<'a, 'file> {
    reader: &'a mut BandReader<'file>,
    begin: extern "C" fn(&mut BandReader, &Band, &TableSpec) -> usize,
    read: extern "C" fn(&mut BandReader, &mut Block) -> bool,
}

unsafe extern "C" {
    safe fn fb_new() -> *mut c_void;
    fn fb_free(jpeg: *mut c_void);
    fn fb_message(jpeg: *const c_void) -> *const c_char;
    fn fb_open(
        jpeg: *mut c_void,
        file: *const u8,
        size: usize,
        keep_exif: bool,
        frame: &mut Frame,
    ) -> bool;
    fn fb_start(
        jpeg: *mut c_void,
        shrink: u32,
        end_row: u32,
        hooks: *mut c_void,
        frame: &mut Frame,
    ) -> bool;
    fn fb_crop(jpeg: *mut c_void, x: &mut u32, width: &mut u32) -> bool;
    fn fb_read(
        jpeg: *mut c_void,
        y: u32,
        height: u32,
        out: *mut u8,
        read_mcu: Option<McuReader>,
        context: *mut c_void,
    ) -> bool;
}

/// One libjpeg decompressor. Call `start`, `crop` and `read` once each, in that order.
pub(crate) struct Decompressor<'file> {
    handle: *mut c_void,
    frame: Frame,
    row_bytes: usize,
    file: PhantomData<&'file [u8]>,
}

impl<'file> Decompressor<'file> {
    pub fn open(file: &'file [u8], keep_exif: bool) -> Result<Self, Error> {
        let handle = fb_new();
        if handle.is_null() {
            return Err(Error("there is no memory for the decoder".into()));
        }
        let mut this = Self { handle, frame: Frame::default(), row_bytes: 0, file: PhantomData };
        // SAFETY: the handle is fresh, and `'file` keeps the bytes alive as long as it lives.
        let ok = unsafe { fb_open(handle, file.as_ptr(), file.len(), keep_exif, &mut this.frame) };
        this.check(ok).map(|()| this)
    }

    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    pub fn exif(&self) -> Option<&[u8]> {
        let start = self.frame.exif?.as_ptr();
        // SAFETY: the saved marker belongs to the decompressor, which the result borrows.
        Some(unsafe { std::slice::from_raw_parts(start, self.frame.exif_size) })
    }

    pub fn channels(&self) -> usize {
        if self.frame.cmyk { 4 } else { 3 }
    }

    pub fn start(
        &mut self,
        shrink: u32,
        end_row: u32,
        reader: &mut BandReader,
    ) -> Result<(), Error> {
        let mut hooks = BandHooks { reader, begin: begin_band, read: read_band };
        let hooks = std::ptr::from_mut(&mut hooks).cast();
        // SAFETY: the handle is live, libjpeg checks the order of calls, and the shim uses the
        // hooks only during this one.
        let ok = unsafe { fb_start(self.handle, shrink, end_row, hooks, &mut self.frame) };
        self.check(ok)
    }

    /// The scan, if the image is a single Huffman-coded one.
    pub fn scan(&self) -> Option<ScanSpec<'_>> {
        let frame = &self.frame;
        let component = |i: usize| {
            // SAFETY: the tables belong to the decompressor, which the result borrows.
            let (dc, ac) = unsafe { (frame.dc[i]?.as_ref(), frame.ac[i]?.as_ref()) };
            Some(ComponentSpec { blocks: frame.blocks[i] as usize, dc, ac })
        };
        frame.sequential.then(|| ScanSpec {
            data_offset: frame.data_offset,
            restart_interval: frame.restart_interval,
            components: (0..frame.components as usize).filter_map(component).collect(),
        })
    }

    /// Limits the output to `columns`, and returns them widened to a block boundary.
    pub fn crop(&mut self, columns: Range<u32>) -> Result<Range<u32>, Error> {
        let (mut x, mut width) = (columns.start, columns.end - columns.start);
        // SAFETY: the handle is live, and libjpeg checks the range.
        let ok = unsafe { fb_crop(self.handle, &mut x, &mut width) };
        self.check(ok)?;
        self.row_bytes = width as usize * self.channels();
        Ok(x..x + width)
    }

    pub fn read(
        &mut self,
        rows: Range<u32>,
        out: &mut [u8],
        reader: Option<&mut ScanReader>,
    ) -> Result<(), Error> {
        assert!(self.row_bytes > 0 && out.len() >= self.row_bytes * rows.len());
        assert_eq!(reader.is_some(), self.frame.sequential);
        let hook = reader.is_some().then_some(read_mcu as McuReader);
        let context = reader.map_or(std::ptr::null_mut(), |r| std::ptr::from_mut(r).cast());
        let height = rows.end - rows.start;
        // SAFETY: `out` holds the rows, as asserted, and `context` outlives the call.
        let ok =
            unsafe { fb_read(self.handle, rows.start, height, out.as_mut_ptr(), hook, context) };
        self.check(ok)
    }

    fn check(&self, ok: bool) -> Result<(), Error> {
        if ok {
            return Ok(());
        }
        // SAFETY: after a failure the shim holds a terminated message.
        let message = unsafe { CStr::from_ptr(fb_message(self.handle)) };
        Err(Error(message.to_string_lossy().into_owned()))
    }
}

impl Drop for Decompressor<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle came from `fb_new` and is not used again.
        unsafe { fb_free(self.handle) }
    }
}

/// Zero if the file is cut short.
extern "C" fn begin_band(reader: &mut BandReader, band: &Band, table: &TableSpec) -> usize {
    reader.begin(*band, table).unwrap_or(0)
}

extern "C" fn read_band(reader: &mut BandReader, block: &mut Block) -> bool {
    reader.read_block(block).is_some()
}

unsafe extern "C" fn read_mcu(context: *mut c_void, index: u32, blocks: *mut Block) -> bool {
    // SAFETY: `read` passed its exclusive reference to the reader as the context.
    let reader = unsafe { &mut *context.cast::<ScanReader>() };
    // SAFETY: libjpeg holds an MCU's blocks in one piece, and the reader took their count from it.
    let blocks = unsafe { std::slice::from_raw_parts_mut(blocks, reader.blocks_per_mcu()) };
    reader.read_mcu(index, blocks).is_some()
}
