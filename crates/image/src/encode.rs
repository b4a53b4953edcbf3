//! Rewrites images as JPEGs whose crops decode quickly.

use forebay_order::Random;

use crate::{
    DecodeError, DecodeScratch, Dtype, Encoded, Filter, Pass, RenderScratch, ResizeTo, Size,
    Transform,
};

/// Where the encoder's JFIF segment ends.
const JFIF_END: usize = 20;

/// Memory that one thread reuses from image to image.
#[derive(Default)]
pub struct Rewriter {
    decode: [DecodeScratch; 2],
    render: RenderScratch,
    pixels: Vec<u8>,
}

impl Rewriter {
    /// The JPEG made seekable. None if it is another kind of image, or if a pixel would change.
    pub fn transcode(&mut self, file: &[u8]) -> Result<Option<Vec<u8>>, DecodeError> {
        let (original, [before, after]) = (Encoded::open(file, false)?, &mut self.decode);
        if original.format() != "JPEG" {
            return Ok(None);
        }
        let whole = original.size().rect();
        let before = original.decode(&whole, 1, before)?;
        // Rare files, such as incomplete progressive ones, are more than their coefficients.
        let is_same = |new: &Vec<u8>| {
            let new = Encoded::open(new, false).ok().filter(|it| it.size() == before.size());
            let after = new.and_then(|it| it.decode(&whole, 1, after).ok());
            after.is_some_and(|after| whole.rows.clone().all(|y| before.row(y) == after.row(y)))
        };
        Ok(forebay_jpeg::transcode(file).ok().filter(is_same))
    }

    /// Compresses an image anew, shrunk if a side is above `max_side`, and returns its new size.
    /// `orientation` is the EXIF value to give it.
    pub fn encode(
        &mut self,
        image: Encoded,
        orientation: Option<u8>,
        quality: u8,
        max_side: usize,
    ) -> Result<(Vec<u8>, Size), DecodeError> {
        let size = image.size();
        let to = ResizeTo::Within { shorter: None, longer: Some(max_side) };
        let resize = Transform::Resize { to, filter: Filter::Bicubic { antialias: true } };
        let mut pass = Pass::default();
        if size.width.max(size.height) > max_side {
            pass.push(&resize);
        }
        let rendering = pass.draw(size, Dtype::Uint8, false, None, &mut Random::new(0));
        let rendering = rendering.expect("shrinking suits any image");
        let format = rendering.format(true);
        self.pixels.resize(format.bytes(), 0);
        let decoded = image.decode(rendering.region(), 1, &mut self.decode[0])?;
        rendering.render(decoded, &mut self.render, format, &mut self.pixels);
        let mut file =
            forebay_jpeg::encode(&self.pixels, format.size.width, format.size.height, quality)?;
        if let Some(orientation) = orientation {
            // A TIFF header and a directory with the one tag.
            let head = b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0";
            file.splice(
                JFIF_END..JFIF_END,
                head.iter().copied().chain([orientation]).chain([0; 6]),
            );
        }
        Ok((file, format.size))
    }
}
