//! Follows the objects in an image through its geometric steps.

use crate::geometry::Step;
use crate::{Filter, Rect, Size};

/// An object that is still in view.
#[derive(Clone, Copy, Debug)]
pub struct Object {
    /// The caller's number for it.
    pub number: usize,
    /// Left, top, right and bottom, within the image.
    pub bounds: [f32; 4],
    /// The caller's measure of its area, which shrinks and grows with its box.
    pub area: f32,
    /// The share of its box that no crop has cut off.
    visible: f32,
}

impl Object {
    /// One that nothing has moved yet.
    pub fn new(number: usize, bounds: [f32; 4], area: f32) -> Self {
        Self { number, bounds, area, visible: 1.0 }
    }

    fn sides(&self) -> (f32, f32) {
        (self.bounds[2] - self.bounds[0], self.bounds[3] - self.bounds[1])
    }

    pub(crate) fn is_centred_in(&self, rect: &Rect) -> bool {
        [&rect.columns, &rect.rows].into_iter().enumerate().all(|(axis, range)| {
            let centre = (self.bounds[axis] + self.bounds[axis + 2]) / 2.0;
            (range.start as f32) < centre && centre < range.end as f32
        })
    }

    /// The intersection of its box and `rect`, over their union.
    pub(crate) fn overlap(&self, rect: &Rect) -> f32 {
        let mut inside = *self;
        inside.shift(-(rect.columns.start as f32), -(rect.rows.start as f32));
        let area = self.sides().0 * self.sides().1;
        let shared = area * inside.clamp(rect.size());
        shared / (area + rect.size().area() as f32 - shared)
    }

    fn shift(&mut self, right: f32, down: f32) {
        let [x0, y0, x1, y1] = self.bounds;
        self.bounds = [x0 + right, y0 + down, x1 + right, y1 + down];
    }

    /// Returns the share of the box that is left.
    fn clamp(&mut self, size: Size) -> f32 {
        let (before, limits) = (self.sides(), [size.width as f32, size.height as f32]);
        self.bounds = [0, 1, 2, 3].map(|it| self.bounds[it].clamp(0.0, limits[it % 2]));
        self.sides().0 / before.0 * (self.sides().1 / before.1)
    }
}

/// The least that [`Transform::SanitizeBoundingBoxes`](crate::Transform) keeps.
#[derive(Clone, Copy, Debug)]
pub struct BoxLimits {
    /// Width and height, in pixels.
    pub side: f32,
    /// In square pixels.
    pub area: f32,
    /// The share that crops have left.
    pub visibility: f32,
}

/// The objects of one image. One whose box is or becomes empty is dropped, as detectors refuse it.
pub struct Objects {
    list: Vec<Object>,
    size: Size,
    /// Each step so far, and the size that it started from.
    pub(crate) trail: Vec<(Step, Size)>,
}

impl Objects {
    /// `annotated` is the size that masks are drawn at. Boxes are of the image's own `size`.
    pub fn new(mut list: Vec<Object>, annotated: Size, size: Size) -> Self {
        list.iter_mut().for_each(|object| _ = object.clamp(size));
        let mut objects =
            Self { list, size, trail: vec![(Step::Resize(size, Filter::Nearest), annotated)] };
        objects.drop_empty();
        objects
    }

    /// Those that are left.
    pub fn list(&self) -> &[Object] {
        &self.list
    }

    /// The size of the image that they are in by now.
    pub fn size(&self) -> Size {
        self.size
    }

    pub(crate) fn follow(&mut self, step: &Step) {
        let (from, to) = (self.size, step.output(self.size));
        for object in &mut self.list {
            let [x0, y0, x1, y1] = object.bounds;
            match step {
                Step::Crop(rect) => {
                    object.shift(-(rect.columns.start as f32), -(rect.rows.start as f32))
                }
                Step::Pad(padding) => {
                    object.shift(padding.sides[0] as f32, padding.sides[1] as f32)
                }
                Step::Resize(..) => {
                    let (x, y) = (
                        to.width as f32 / from.width as f32,
                        to.height as f32 / from.height as f32,
                    );
                    (object.bounds, object.area) =
                        ([x0 * x, y0 * y, x1 * x, y1 * y], object.area * x * y);
                }
                Step::Flip(flips) => {
                    let (width, height) = (from.width as f32, from.height as f32);
                    let (x0, x1) = if flips.columns { (width - x1, width - x0) } else { (x0, x1) };
                    let (y0, y1) = if flips.rows { (height - y1, height - y0) } else { (y0, y1) };
                    object.bounds = [x0, y0, x1, y1];
                }
            }
            let left = object.clamp(to);
            if let Step::Crop(_) = step {
                (object.visible, object.area) = (object.visible * left, object.area * left);
            }
        }
        self.drop_empty();
        self.trail.push((step.clone(), from));
        self.size = to;
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(&Object) -> bool) {
        self.list.retain(keeps);
    }

    fn drop_empty(&mut self) {
        self.list.retain(|object| object.sides().0 > 0.0 && object.sides().1 > 0.0);
    }

    pub(crate) fn sanitize(&mut self, least: BoxLimits) {
        self.list.retain(|object| {
            let (width, height) = object.sides();
            width.min(height) >= least.side
                && width * height >= least.area
                && object.visible >= least.visibility
        });
    }

    /// The smallest box around them all.
    pub(crate) fn union(&self) -> Option<[f32; 4]> {
        let both = |a: [f32; 4], b: [f32; 4]| {
            [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])]
        };
        self.list.iter().map(|object| object.bounds).reduce(both)
    }
}
