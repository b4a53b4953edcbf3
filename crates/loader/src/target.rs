//! Takes a row's objects from the index to a detection target.

use forebay_dataset::Annotations;
use forebay_image::{MaskPainter, Object, Objects, Size};

use crate::Wanted;

/// Masks take a byte for each pixel and object.
const MAX_MASK_BYTES: usize = 2 << 30;

/// The objects in a transformed image.
pub struct Target {
    /// The image's id.
    pub image_id: i64,
    /// Its size before any transform, and before any pack shrank it.
    pub original_size: Size,
    /// Its size now.
    pub size: Size,
    /// Left, top, right and bottom of each object.
    pub boxes: Vec<[f32; 4]>,
    /// Their category ids.
    pub labels: Vec<i64>,
    /// Their areas.
    pub areas: Vec<f32>,
    /// 1 for a crowd, else 0.
    pub crowds: Vec<i64>,
    /// One plane of zeros and ones for each, if masks are wanted.
    pub masks: Option<Vec<u8>>,
}

/// Boxes that were drawn on an image of another size would be silently wrong.
pub fn check_annotated_size(annotations: &Annotations, size: Size) -> Result<(), String> {
    let Some(stated) = annotations.size.map(as_size).filter(|&stated| stated != size) else {
        return Ok(());
    };
    let is_turned = (stated.width, stated.height) == (size.height, size.width);
    let advice = if is_turned { "; try the other setting of apply_exif_orientation" } else { "" };
    Err(format!("it has {size} pixels, but its annotations are for {stated}{advice}"))
}

fn as_size((width, height): (usize, usize)) -> Size {
    Size { width, height }
}

pub(crate) struct Tracked<'a> {
    annotations: Annotations<'a>,
    original_size: Size,
    pub objects: Objects,
}

impl<'a> Tracked<'a> {
    /// `size` is the image's own.
    pub fn new(annotations: Annotations<'a>, size: Size, wanted: &Wanted) -> Result<Self, String> {
        check_annotated_size(&annotations, size)?;
        let bounds = annotations.boxes.as_chunks().0;
        let numbers =
            (0..bounds.len()).filter(|&it| wanted.crowds || !annotations.crowds.value(it));
        let list = numbers.map(|it| Object::new(it, bounds[it], annotations.areas[it])).collect();
        let original_size = annotations.original_size.map_or(size, as_size);
        Ok(Self { objects: Objects::new(list, original_size, size), original_size, annotations })
    }

    pub fn finish(self, wanted: &Wanted) -> Result<Target, String> {
        let (list, annotations) = (self.objects.list().iter(), &self.annotations);
        Ok(Target {
            image_id: annotations.image_id,
            original_size: self.original_size,
            size: self.objects.size(),
            boxes: list.clone().map(|it| it.bounds).collect(),
            labels: list.clone().map(|it| annotations.labels[it.number]).collect(),
            areas: list.clone().map(|it| it.area).collect(),
            crowds: list.map(|it| annotations.crowds.value(it.number).into()).collect(),
            masks: wanted.masks.then(|| self.masks()).transpose()?,
        })
    }

    fn masks(&self) -> Result<Vec<u8>, String> {
        let (list, plane) = (self.objects.list(), self.objects.size().area());
        if list.len() * plane > MAX_MASK_BYTES {
            return Err(format!(
                "its {} masks would take more than {MAX_MASK_BYTES} bytes; resize it",
                list.len()
            ));
        }
        let (mut painter, mut masks) =
            (MaskPainter::new(&self.objects), vec![0; list.len() * plane]);
        for (object, out) in list.iter().zip(masks.chunks_exact_mut(plane)) {
            let outline = self.annotations.outline(object.number);
            if let [height, width, runs @ ..] = &outline.runs[..] {
                let size = Size { width: *width as usize, height: *height as usize };
                if size != self.original_size {
                    return Err(format!(
                        "it has {} pixels, but one of its masks has {size}",
                        self.original_size
                    ));
                }
                painter.paint_runs(runs, out);
            } else if outline.polygons.is_empty() {
                return Err("masks are wanted, but one of its objects has no segmentation".into());
            }
            outline.polygons.iter().for_each(|points| painter.paint_polygon(points, out));
        }
        Ok(masks)
    }
}
