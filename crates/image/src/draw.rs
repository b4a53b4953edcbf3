//! Turns a transform into concrete steps for one image, with torchvision's distributions.

use forebay_order::Random;

use crate::geometry::Step;
use crate::pixels::Flips;
use crate::transform::Span;
use crate::{
    IouCrop, Object, Objects, Padding, PaddingMode, Rect, ResizeTo, Size, Transform, TransformError,
};

/// torchvision gives up on a random rectangle after this many tries.
const ATTEMPTS: usize = 10;
/// torchvision would search for ever if no overlap on offer can be had.
const IOU_ROUNDS: usize = 100;

/// Appends the steps of a geometric transform on an image of `size`.
pub(crate) fn steps(
    transform: &Transform,
    size: Size,
    objects: Option<&mut Objects>,
    random: &mut Random,
    steps: &mut Vec<Step>,
) -> Result<(), TransformError> {
    match transform {
        &Transform::Resize { to, filter } => steps.push(Step::Resize(resized(size, to), filter)),
        &Transform::CenterCrop(crop) => {
            let (wide, high) = shortfall(size, crop);
            let sides = [wide / 2, high / 2, wide.div_ceil(2), high.div_ceil(2)];
            let pad = Step::Pad(Padding { sides, mode: PaddingMode::Constant([0.0; 3]) });
            let padded = pad.output(size);
            let left = round((padded.width - crop.width) as f64 / 2.0);
            let top = round((padded.height - crop.height) as f64 / 2.0);
            steps.extend([pad, Step::Crop(Rect::at(left, top, crop))]);
        }
        &Transform::RandomCrop { size: crop, mut padding, pad_if_needed } => {
            let padded = Step::Pad(padding).output(size);
            let (wide, high) = shortfall(padded, crop);
            if !pad_if_needed && wide + high > 0 {
                return Err(TransformError::Unfit(format!(
                    "RandomCrop cannot take {crop} pixels out of {padded}; \
                     resize first, or pass pad_if_needed=True"
                )));
            }
            for (side, extra) in padding.sides.iter_mut().zip([wide, high, wide, high]) {
                *side += extra;
            }
            let rect = place(crop, Step::Pad(padding).output(size), random);
            steps.extend([Step::Pad(padding), Step::Crop(rect)]);
        }
        Transform::RandomResizedCrop { size: to, scale, ratio, filter } => {
            let rect = resized_crop(size, scale, ratio, random);
            steps.extend([Step::Crop(rect), Step::Resize(*to, *filter)]);
        }
        &Transform::RandomSizedBBoxSafeCrop { size: to, erosion, filter } => {
            steps.extend([
                Step::Crop(safe_crop(size, objects.as_deref(), erosion, random)),
                Step::Resize(to, filter),
            ]);
        }
        &Transform::FixedSizeCrop { size: to, mode } => {
            let kept = Size { width: size.width.min(to.width), height: size.height.min(to.height) };
            // One number places both axes.
            let (share, (wide, high)) = (random.uniform(0.0, 1.0), shortfall(size, to));
            let (left, top) =
                (part(size.width - kept.width, share), part(size.height - kept.height, share));
            let padding = Padding { sides: [0, 0, wide, high], mode };
            steps.extend([Step::Crop(Rect::at(left, top, kept)), Step::Pad(padding)]);
        }
        Transform::RandomIoUCrop(limits) => {
            if let Some(objects) = objects
                && let Some(rect) = iou_crop(size, limits, objects.list(), random)
            {
                objects.retain(|object| object.is_centred_in(&rect));
                steps.push(Step::Crop(rect));
            }
        }
        &Transform::Pad(padding) => steps.push(Step::Pad(padding)),
        Transform::ZoomOut { range, mode } => {
            let (wide, high) =
                shortfall(size, scaled(size, random.uniform(*range.start(), *range.end())));
            let [left, top] = [wide, high].map(|it| part(it, random.uniform(0.0, 1.0)));
            steps.push(Step::Pad(Padding {
                sides: [left, top, wide - left, high - top],
                mode: *mode,
            }));
        }
        Transform::ScaleJitter { target, range, filter } => {
            let fit = f64::min(
                target.width as f64 / size.width as f64,
                target.height as f64 / size.height as f64,
            );
            steps.push(Step::Resize(
                scaled(size, fit * random.uniform(*range.start(), *range.end())),
                *filter,
            ));
        }
        &Transform::RandomHorizontalFlip { probability } => {
            steps.extend(random.chance(probability).then_some(Step::Flip(Flips::COLUMNS)));
        }
        &Transform::RandomVerticalFlip { probability } => {
            steps.extend(random.chance(probability).then_some(Step::Flip(Flips::ROWS)));
        }
        Transform::SanitizeBoundingBoxes(_)
        | Transform::Effect(..)
        | Transform::ToDtype { .. }
        | Transform::Normalize { .. }
        | Transform::RandomErasing { .. } => {}
    }
    Ok(())
}

/// The rectangle that `RandomErasing` erases, if it finds one.
pub(crate) fn erased(size: Size, scale: &Span, ratio: &Span, random: &mut Random) -> Option<Rect> {
    (0..ATTEMPTS).find_map(|_| {
        // Here torchvision's ratio is height over width.
        let (height, width) = sides(size, scale, ratio, random);
        (width < size.width && height < size.height)
            .then(|| place(Size { width, height }, size, random))
    })
}

fn resized_crop(size: Size, scale: &Span, ratio: &Span, random: &mut Random) -> Rect {
    for _ in 0..ATTEMPTS {
        let (width, height) = sides(size, scale, ratio, random);
        if (1..=size.width).contains(&width) && (1..=size.height).contains(&height) {
            return place(Size { width, height }, size, random);
        }
    }
    let mut crop = size;
    let own_ratio = size.width as f64 / size.height as f64;
    if own_ratio < *ratio.start() {
        crop.height = round(size.width as f64 / ratio.start()).max(1);
    } else if own_ratio > *ratio.end() {
        crop.width = round(size.height as f64 * ratio.end()).max(1);
    }
    Rect::at((size.width - crop.width) / 2, (size.height - crop.height) / 2, crop)
}

/// Albumentations' distribution: each edge falls evenly between the image's and that of the boxes,
/// less their eroded margin.
fn safe_crop(size: Size, objects: Option<&Objects>, erosion: f64, random: &mut Random) -> Rect {
    let Some(union) = objects.and_then(Objects::union).filter(|_| erosion < 1.0) else {
        let least = ((size.height as f64 * (1.0 - erosion)) as usize).max(1);
        let height = least + random.below((size.height - least + 1) as u64) as usize;
        return place(
            Size { width: (height * size.width / size.height).max(1), height },
            size,
            random,
        );
    };
    // It leaves a single box whole.
    let erosion = if objects.is_some_and(|it| it.list().len() == 1) { 0.0 } else { erosion };
    let mut axis = |low: f32, high: f32, len: usize| {
        let margin = f64::from(high - low) * erosion / 2.0;
        let start = (random.uniform(0.0, f64::from(low) + margin) as usize).min(len - 1);
        start..(random.uniform(f64::from(high) - margin, len as f64) as usize).clamp(start + 1, len)
    };
    Rect {
        columns: axis(union[0], union[2], size.width),
        rows: axis(union[1], union[3], size.height),
    }
}

/// None leaves the image whole.
fn iou_crop(size: Size, limits: &IouCrop, objects: &[Object], random: &mut Random) -> Option<Rect> {
    let IouCrop { scale, ratio, overlaps, trials } = limits;
    for _ in 0..IOU_ROUNDS {
        let least =
            Some(overlaps[random.below(overlaps.len() as u64) as usize]).filter(|&it| it < 1.0)?;
        for _ in 0..*trials {
            let [width, height] = [size.width, size.height]
                .map(|it| part(it, random.uniform(*scale.start(), *scale.end())));
            if width * height == 0 || !ratio.contains(&(width as f64 / height as f64)) {
                continue;
            }
            let [left, top] = [size.width - width, size.height - height]
                .map(|it| part(it, random.uniform(0.0, 1.0)));
            let rect = Rect::at(left, top, Size { width, height });
            if objects
                .iter()
                .any(|it| it.is_centred_in(&rect) && f64::from(it.overlap(&rect)) >= least)
            {
                return Some(rect);
            }
        }
    }
    None
}

fn part(len: usize, share: f64) -> usize {
    (len as f64 * share) as usize
}

fn scaled(size: Size, factor: f64) -> Size {
    Size { width: part(size.width, factor).max(1), height: part(size.height, factor).max(1) }
}

/// Two lengths with a random product and a random ratio.
fn sides(size: Size, scale: &Span, ratio: &Span, random: &mut Random) -> (usize, usize) {
    let area = size.area() as f64 * random.uniform(*scale.start(), *scale.end());
    let ratio = random.log_uniform(*ratio.start(), *ratio.end());
    (round((area * ratio).sqrt()), round((area / ratio).sqrt()))
}

fn place(inner: Size, outer: Size, random: &mut Random) -> Rect {
    let top = random.below((outer.height - inner.height + 1) as u64);
    let left = random.below((outer.width - inner.width + 1) as u64);
    Rect::at(left as usize, top as usize, inner)
}

fn shortfall(size: Size, wanted: Size) -> (usize, usize) {
    (wanted.width.saturating_sub(size.width), wanted.height.saturating_sub(size.height))
}

fn resized(size: Size, to: ResizeTo) -> Size {
    let (shorter, longer) = match to {
        ResizeTo::Exactly(exact) => return exact,
        ResizeTo::Shortest(shorter, longer) => {
            let most = longer.map_or(f64::MAX, |it| it as f64 / size.width.max(size.height) as f64);
            return scaled(size, most.min(shorter as f64 / size.width.min(size.height) as f64));
        }
        ResizeTo::Within { shorter, longer } => (shorter, longer),
    };
    let (mut short, mut long) = (size.width.min(size.height), size.width.max(size.height));
    if let Some(shorter) = shorter {
        (short, long) = (shorter, shorter * long / short);
    }
    if let Some(longer) = longer.filter(|&longer| shorter.is_none() || long > longer) {
        (short, long) = ((longer * short / long).max(1), longer);
    }
    if size.width <= size.height {
        Size { width: short, height: long }
    } else {
        Size { width: long, height: short }
    }
}

/// Python's `round`.
fn round(value: f64) -> usize {
    value.round_ties_even() as usize
}
