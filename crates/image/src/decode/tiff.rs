//! The first page of a TIFF, through the `tiff` crate, reading only the strips or tiles needed.

use std::borrow::Cow;
use std::io::Cursor;
use std::ops::Range;

use image::metadata::Orientation;
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::{PhotometricInterpretation, Tag};
use tiff::{ColorType, TiffError};

use super::{DecodeError, colour};
use crate::MAX_PIXELS;
use crate::pixels::{Rect, reserve};

enum Model {
    /// The colour of each value, for grey and for palettes.
    Table(Vec<[u8; 3]>),
    Rgb,
    Cmyk,
    YCbCr,
}

pub(super) struct Tiff<'file> {
    pub size: (u32, u32),
    pub orientation: Option<Orientation>,
    decoder: Decoder<Cursor<Cow<'file, [u8]>>>,
    model: Model,
    bits: usize,
    channels: usize,
    is_planar: bool,
}

impl From<TiffError> for DecodeError {
    fn from(error: TiffError) -> Self {
        match error {
            TiffError::IoError(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                damaged("the file is cut short")
            }
            _ => damaged(error),
        }
    }
}

fn damaged(cause: impl ToString) -> DecodeError {
    DecodeError::Damaged { format: "TIFF", cause: cause.to_string() }
}

impl<'file> Tiff<'file> {
    pub fn open(file: &'file [u8]) -> Result<Self, DecodeError> {
        let mut decoder = Decoder::new(Cursor::new(Cow::from(file)))?;
        let mut palette = None;
        let photometric = decoder.find_tag_unsigned(Tag::PhotometricInterpretation)?;
        if photometric == Some(PhotometricInterpretation::RGBPalette.to_u16()) {
            let map = decoder.get_tag_u16_vec(Tag::ColorMap)?;
            let colours = map.len() / 3;
            let colour = |at| [0, 1, 2].map(|channel| (map[channel * colours + at] >> 8) as u8);
            palette = Some((0..colours).map(colour).collect());
            let directory = decoder.ifd_pointer().map_or(0, |pointer| pointer.0 as usize);
            decoder = Decoder::new(Cursor::new(relabelled_as_grey(file, directory).into()))?;
        }
        let mut limits = Limits::default();
        limits.decoding_buffer_size = 8 * MAX_PIXELS;
        limits.intermediate_buffer_size = file.len();
        let mut decoder = decoder.with_limits(limits);
        // Checked here, so that it fails whichever window is asked for.
        for (starts, lengths) in
            [(Tag::StripOffsets, Tag::StripByteCounts), (Tag::TileOffsets, Tag::TileByteCounts)]
        {
            let mut list =
                |tag| decoder.find_tag_unsigned_vec::<u64>(tag).map(Option::unwrap_or_default);
            let mut chunks = list(starts)?.into_iter().zip(list(lengths)?);
            if chunks.any(|(start, length)| start.saturating_add(length) > file.len() as u64) {
                return Err(damaged("the file is cut short"));
            }
        }
        let color = decoder.colortype()?;
        let bits = usize::from(color.bit_depth());
        let model = match color {
            ColorType::Gray(_) | ColorType::Multiband { num_samples: 2, .. } => {
                let top = (1 << bits.clamp(1, 8)) - 1;
                let greys = || (0..=top).map(|value| [(value * 255 / top) as u8; 3]).collect();
                Model::Table(palette.unwrap_or_else(greys))
            }
            ColorType::RGB(8 | 16) | ColorType::RGBA(8 | 16) => Model::Rgb,
            ColorType::CMYK(8 | 16) | ColorType::CMYKA(8 | 16) => Model::Cmyk,
            ColorType::YCbCr(8) => Model::YCbCr,
            _ => return Err(damaged(format!("{color:?} pixels are not supported"))),
        };
        let orientation = decoder.find_tag_unsigned(Tag::Orientation).ok().flatten();
        Ok(Self {
            size: decoder.dimensions()?,
            orientation: orientation.and_then(Orientation::from_exif),
            is_planar: decoder.find_tag_unsigned(Tag::PlanarConfiguration)? == Some(2u16),
            channels: color.num_samples().into(),
            decoder,
            model,
            bits,
        })
    }

    /// Leaves `region` at the start of `out`, as tightly packed RGB.
    pub fn decode(mut self, region: &Rect, out: &mut Vec<u8>) -> Result<(), DecodeError> {
        let out = reserve(out, 3 * region.size().area()).as_chunks_mut().0;
        let (width, height) = self.decoder.chunk_dimensions();
        let (across, down) = (self.size.0.div_ceil(width), self.size.1.div_ceil(height));
        let (planes, step) = if self.is_planar { (self.channels, 1) } else { (1, self.channels) };
        for (down_at, top, rows) in overlaps(&region.rows, height) {
            for (across_at, left, columns) in overlaps(&region.columns, width) {
                let chunk = down_at * across + across_at;
                let (stored_width, _) = self.decoder.chunk_data_dimensions(chunk);
                let stride =
                    (stored_width as usize * step).next_multiple_of(self.values_per_byte());
                let planes: Vec<_> = (0..planes as u32)
                    .map(|plane| self.read_values(chunk + plane * across * down))
                    .collect::<Result<_, _>>()?;
                for y in rows.clone() {
                    let start = (y - region.rows.start) * region.columns.len();
                    let out = &mut out[start + columns.start - region.columns.start..];
                    for (x, pixel) in columns.clone().zip(out) {
                        let at = (y - top) * stride + (x - left) * step;
                        let value =
                            |c: usize| if step == 1 { planes[c][at] } else { planes[0][at + c] };
                        *pixel = match &self.model {
                            Model::Table(table) => {
                                *table.get(usize::from(value(0))).unwrap_or(&[0; 3])
                            }
                            Model::Rgb => [value(0), value(1), value(2)],
                            Model::Cmyk => colour::from_cmyk([0, 1, 2, 3].map(value)),
                            Model::YCbCr => colour::from_ycbcr([0, 1, 2].map(value)),
                        };
                    }
                }
            }
        }
        Ok(())
    }

    fn values_per_byte(&self) -> usize {
        (8 / self.bits.max(1)).max(1)
    }

    /// One byte for each value of a strip or tile. PIL clips deep grey, and scales deep colour.
    fn read_values(&mut self, chunk: u32) -> Result<Vec<u8>, DecodeError> {
        fn clipped<T: Into<f64>>(values: Vec<T>) -> Vec<u8> {
            values.into_iter().map(|value| value.into() as u8).collect()
        }
        let (bits, is_grey) = (self.bits, matches!(self.model, Model::Table(_)));
        Ok(match (self.decoder.read_chunk(chunk)?, bits) {
            (DecodingResult::U8(values), 8) => values,
            (DecodingResult::U8(bytes), 1 | 2 | 4) => {
                let unpack =
                    |byte: u8| (0..8).step_by(bits).map(move |at| byte << at >> (8 - bits));
                bytes.into_iter().flat_map(unpack).collect()
            }
            (DecodingResult::U16(values), 16) if is_grey => clipped(values),
            (DecodingResult::U16(values), 16) => values.iter().map(|it| (it >> 8) as u8).collect(),
            (DecodingResult::I16(values), 16) if is_grey => clipped(values),
            (DecodingResult::I32(values), 32) => clipped(values),
            (DecodingResult::F32(values), 32) => clipped(values),
            _ => return Err(damaged(format!("its kind of {bits}-bit values is not supported"))),
        })
    }
}

/// Along one axis: each chunk under `wanted`, where it starts, and the part of `wanted` in it.
fn overlaps(wanted: &Range<usize>, chunk: u32) -> impl Iterator<Item = (u32, usize, Range<usize>)> {
    let len = chunk as usize;
    (wanted.start / len..wanted.end.div_ceil(len)).map(move |number| {
        let start = number * len;
        (number as u32, start, start.max(wanted.start)..wanted.end.min(start + len))
    })
}

/// The `tiff` crate refuses palette images, but reads the same indices if they are called grey.
fn relabelled_as_grey(file: &[u8], directory: usize) -> Vec<u8> {
    let (is_little_endian, is_big_tiff) = (file[0] == b'I', file[2..4].contains(&43));
    let word = |it: u16| if is_little_endian { it.to_le_bytes() } else { it.to_be_bytes() };
    let (count_bytes, entry_bytes, value_at) = if is_big_tiff { (8, 20, 12) } else { (2, 12, 8) };
    let mut copy = file.to_vec();
    let tag = word(Tag::PhotometricInterpretation.to_u16());
    let mut entries = copy[directory + count_bytes..].chunks_exact_mut(entry_bytes);
    if let Some(entry) = entries.find(|entry| entry.starts_with(&tag)) {
        entry[value_at..][..2]
            .copy_from_slice(&word(PhotometricInterpretation::BlackIsZero.to_u16()));
    }
    copy
}
