//! Turns one sample into the members of a tar.

use forebay_dataset::{Dataset, Fields, Format, Meta, RawImage, ReadError};
use forebay_image::{DecodeError, Encoded, Rewriter, Size, exif_orientation, guarded};
use forebay_loader::{BadSample, open_image};

use crate::{Error, Options, npy};

/// For an image that `max_side` shrinks, when no quality is given.
const SHRUNK_QUALITY: u8 = 90;

const COORDINATES: &[&str] =
    &["box", "xmin", "x_min", "keypoint", "landmark", "polygon", "segmentation"];

pub(crate) struct Member {
    pub extension: String,
    pub bytes: Vec<u8>,
    /// The stored fields that it holds.
    pub fields: Vec<usize>,
    /// The bytes before those fields start.
    pub header: usize,
}

#[derive(Default)]
pub(crate) struct Sample {
    pub row: usize,
    pub members: Vec<Member>,
    /// From which size to which, the way up that its annotations have it.
    pub shrunk: Option<(Size, Size)>,
    pub undecodable: Option<BadSample>,
}

impl Sample {
    pub fn has(&self, extension: &str) -> bool {
        self.members.iter().any(|member| member.extension.eq_ignore_ascii_case(extension))
    }

    /// Adds a member under a name that WebDataset takes for a new field of the same sample.
    pub fn add(&mut self, name: &str, bytes: Vec<u8>, fields: Vec<usize>, header: usize) {
        let mut extension =
            name.replace(|it: char| it.is_control() || matches!(it, '/' | '\\'), "_");
        while self.has(&extension) {
            extension.insert_str(0, "other.");
        }
        self.members.push(Member { extension, bytes, fields, header });
    }
}

pub(crate) struct Converter<'a> {
    pub dataset: &'a Dataset,
    pub options: Options,
    /// The pack's.
    pub meta: Meta,
    npy_header: Option<Vec<u8>>,
}

impl<'a> Converter<'a> {
    pub fn new(dataset: &'a Dataset, options: Options) -> Result<Self, Error> {
        let refuse =
            |cause: &str| Err(Error::Refused(format!("cannot pack {}: {cause}", dataset.url())));
        let mut meta =
            Meta { format: Format::Pack, root: None, is_embedded: false, ..dataset.meta().clone() };
        let has_boxes = |it: &&arrow_schema::FieldRef| {
            let described = format!("{} {}", it.name(), it.data_type()).to_lowercase();
            COORDINATES.iter().any(|word| described.contains(word))
                || matches!(&**it.name(), "x1" | "x" | "left")
        };
        if dataset.is_empty() {
            return refuse("no sample is selected");
        } else if !meta.has_images() && (options.quality.is_some() || options.max_side.is_some()) {
            return refuse("it has no images, which --quality and --max-side are for");
        } else if let Some(column) = dataset.schema().fields().iter().find(has_boxes)
            && options.max_side.is_some()
            && !meta.has_boxes
        {
            return refuse(&format!(
                "--max-side would not move the coordinates in its column {:?}",
                column.name()
            ));
        }
        let is_too_large =
            |raw: RawImage| options.max_side.is_some_and(|most| raw.width.max(raw.height) > most);
        if meta.raw_image.is_some_and(|raw| options.quality.is_some() || is_too_large(raw)) {
            (meta.raw_image, meta.array) = (None, None);
            meta.stored.truncate(1);
        }
        Ok(Self { dataset, options, npy_header: npy::header(&meta), meta })
    }

    pub fn convert(
        &self,
        rewriter: &mut Rewriter,
        row: usize,
        fields: &mut Fields,
    ) -> Result<Sample, Error> {
        let refuse = |cause| {
            Error::Refused(format!("cannot pack {}: {cause}", self.dataset.whereabouts(row)))
        };
        let mut sample = Sample { row, ..Sample::default() };
        for (field, name) in self.meta.stored.iter().enumerate() {
            let Some(place) = self.dataset.place(row, field) else { continue };
            let is_here = |&other: &usize| self.dataset.place(row, other) == Some(place);
            let same: Vec<_> = (0..self.meta.stored.len()).filter(is_here).collect();
            if same[0] < field {
                continue;
            }
            // A named file that is missing stays the bad sample that it was.
            let file = match if place.1 == 0 { Ok(&[][..]) } else { fields.require(field) } {
                Err(ReadError::Sample(cause)) => return Err(refuse(cause)),
                file => file?,
            };
            if let Some(header) = &self.npy_header {
                sample.add("npy", [&header[..], file].concat(), same, header.len());
            } else if field == 0 && self.meta.has_images() {
                let rewritten = guarded(|| self.rewrite(rewriter, file, &mut sample)).flatten();
                let bad = |cause| BadSample { row, path: self.dataset.whereabouts(row), cause };
                sample.undecodable = rewritten.as_ref().err().map(ToString::to_string).map(bad);
                let file = rewritten.ok().flatten().unwrap_or_else(|| file.into());
                let format = Encoded::open(&file, false).map_or("JPEG", |it| it.format());
                sample.add(&format.to_lowercase().replace("jpeg", "jpg"), file, same, 0);
            } else if sample.shrunk.is_some() && Encoded::open(file, false).is_ok() {
                return Err(refuse(format!(
                    "--max-side would not shrink its second image, {name:?}"
                )));
            } else {
                sample.add(name, file.into(), same, 0);
            }
        }
        Ok(sample)
    }

    /// None if the file is best kept as it is.
    fn rewrite(
        &self,
        rewriter: &mut Rewriter,
        file: &[u8],
        sample: &mut Sample,
    ) -> Result<Option<Vec<u8>>, DecodeError> {
        let image = open_image(self.dataset, file, false)?;
        let (size, is_raw) = (image.size(), self.dataset.meta().raw_image.is_some());
        let stated =
            self.meta.has_boxes.then(|| self.dataset.annotations(sample.row).size).flatten();
        let is_turned = size.width != size.height && stated == Some((size.height, size.width));
        // Shrinking must not hide that an image does not match its annotations.
        let is_as_stated = is_turned || stated.is_none_or(|it| it == (size.width, size.height));
        let max_side = self
            .options
            .max_side
            .filter(|&most| is_as_stated && size.width.max(size.height) > most);
        let Some(quality) = self.options.quality.or(max_side.map(|_| SHRUNK_QUALITY)) else {
            return rewriter.transcode(file);
        };
        let orientation = if is_raw { None } else { exif_orientation(file) };
        let (file, new_size) =
            rewriter.encode(image, orientation, quality, max_side.unwrap_or(usize::MAX))?;
        let upright =
            |it: Size| if is_turned { Size { width: it.height, height: it.width } } else { it };
        sample.shrunk = max_side.map(|_| (upright(size), upright(new_size)));
        Ok(Some(file))
    }
}
