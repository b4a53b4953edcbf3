//! `forebay show`.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{Cursor, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use font8x8::{BASIC_FONTS, GREEK_FONTS, LATIN_FONTS, UnicodeFonts};
use forebay_dataset::Dataset;
use forebay_image::{Filter, ResizeTo, Transform};
use forebay_loader::{
    Batch, Course, Item, Loader, Next, Options, Origin, Output, Pipeline, Shape, Sources, Wanted,
};
use forebay_store::Stop;
use forebay_tiers::{Class, Existing};
use image::{ImageFormat, Rgb, RgbImage, imageops};
use serde::Serialize;

use crate::report::Printable;

const THUMBNAIL: u32 = 160;
const GAP: u32 = 8;
const GLYPH: u32 = 8;
const LINE: u32 = GLYPH + 4;
const CELL: [u32; 2] = [THUMBNAIL + GAP, THUMBNAIL + 2 * LINE + GAP];

#[derive(clap::Args)]
pub(crate) struct Sheet {
    /// The PNG file to write
    #[arg(short, long, default_value = "contact-sheet.png")]
    output: PathBuf,
    /// How many samples to draw
    #[arg(short = 'n', long, default_value_t = 48, value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: u16,
    /// Picks the samples
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Replace the file if it exists
    #[arg(short, long)]
    force: bool,
}

#[derive(Serialize)]
pub(crate) struct Report {
    output: String,
    /// In reading order.
    keys: Vec<String>,
}

impl Sheet {
    pub fn draw(&self, dataset: &Dataset) -> Result<Report> {
        let output = self.output.to_string_lossy().into_owned();
        let is_png = ImageFormat::from_path(&self.output).ok() == Some(ImageFormat::Png);
        ensure!(is_png, "cannot write {output}: the sheet is a PNG, so its name must end in .png");
        ensure!(self.force || !self.output.exists(), "{output} exists; pass --force to replace it");
        ensure!(dataset.meta().has_images(), "{} has no images", dataset.url());
        let count = dataset.len().min(self.count.into());
        let batch = thumbnails(dataset.random_split(&[count], self.seed).remove(0))?;
        for bad in &batch.skipped {
            eprintln!("warning: {}", Printable(&bad.to_string()));
        }
        let mut png = Cursor::new(Vec::new());
        lay_out(dataset, &batch).write_to(&mut png, ImageFormat::Png)?;
        let existing = if self.force { Existing::Replace } else { Existing::Refuse };
        let file = Class::Cache.open(&self.output, existing);
        file.and_then(|mut file| file.write_all(png.get_ref()))
            .with_context(|| format!("cannot write {output}"))?;
        let keys = batch.origins.iter().map(|it| dataset.key(it.row).into()).collect();
        Ok(Report { output, keys })
    }
}

/// All samples in one batch, through the same loader that training uses.
fn thumbnails(samples: Dataset) -> Result<Batch> {
    let to = ResizeTo::Within { shorter: None, longer: Some(THUMBNAIL as usize) };
    let resize = Transform::Resize { to, filter: Filter::Bilinear { antialias: true } };
    let count = NonZeroUsize::new(samples.len()).context("the dataset is empty")?;
    let (course, pipeline) =
        (Course::in_order(count.get() as u64, count), Pipeline::of(vec![resize]));
    let options = Options {
        skip_bad_samples: true,
        fast_decode: true,
        channels_last: true,
        wanted: Wanted { images: true, targets: samples.meta().has_boxes, ..Wanted::default() },
        ..Options::default()
    };
    let next =
        Loader::new(Sources::new(vec![samples]), course, pipeline, options, &Stop::default())
            .and_then(|mut loader| loader.start(0, 0)?.next(Duration::MAX));
    match next.map_err(|error| anyhow::anyhow!("{error}"))? {
        Next::Batch(batch) => Ok(batch),
        Next::Pending | Next::End => unreachable!("there is one batch, and we wait for it"),
    }
}

fn lay_out(dataset: &Dataset, batch: &Batch) -> RgbImage {
    let stacks = match &batch.outputs[0] {
        Output::Stacked(stack) => vec![stack],
        Output::Each(items) => items
            .iter()
            .filter_map(|it| if let Item::Native(it) = it { Some(it) } else { None })
            .collect(),
    };
    let images = stacks.into_iter().flat_map(|stack| {
        let Shape::Image(format) = stack.shape() else { unreachable!("the dataset has images") };
        let (size, bytes) = (format.size, format.bytes());
        let image =
            move |it: &[u8]| RgbImage::from_raw(size.width as u32, size.height as u32, it.into());
        stack.bytes().chunks(bytes).filter_map(image)
    });
    let count = batch.origins.len() as u32;
    let columns = (f64::from(count) * 4.0 / 3.0).sqrt().ceil().min(count.into()) as u32;
    let (width, height) = (columns * CELL[0] + GAP, count.div_ceil(columns) * CELL[1] + GAP);
    let mut sheet = RgbImage::from_pixel(width, height, Rgb([28; 3]));
    for (number, (mut image, &Origin { row, .. })) in (0..).zip(images.zip(&batch.origins)) {
        let (left, top) = (GAP + number % columns * CELL[0], GAP + number / columns * CELL[1]);
        let target = batch.targets.get(number as usize);
        target.iter().flat_map(|it| &it.boxes).for_each(|&bounds| outline(&mut image, bounds));
        let (x, y) = (left + (THUMBNAIL - image.width()) / 2, top + THUMBNAIL - image.height());
        imageops::replace(&mut sheet, &image, x.into(), y.into());
        let labels = dataset
            .label(row)
            .into_iter()
            .chain(target.iter().flat_map(|it| it.labels.iter().copied()));
        let classes = labels
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(|it| dataset.meta().classes.get(it as usize).cloned());
        let class = classes.collect::<Vec<_>>().join(", ");
        let key = dataset.key(row);
        let name = key.rsplit('/').next().unwrap_or_default();
        write_line(&mut sheet, &class, left, top + THUMBNAIL + 4, 255);
        write_line(&mut sheet, name, left, top + THUMBNAIL + 4 + LINE, 160);
    }
    sheet
}

fn outline(image: &mut RgbImage, bounds: [f32; 4]) {
    let last = [image.width() - 1, image.height() - 1];
    let [left, top, right, bottom] = [0, 1, 2, 3].map(|it| last[it % 2].min(bounds[it] as u32));
    let level = (left..=right).flat_map(|x| [(x, top), (x, bottom)]);
    for (x, y) in level.chain((top..=bottom).flat_map(|y| [(left, y), (right, y)])) {
        image.put_pixel(x, y, Rgb([255, 220, 0]));
    }
}

fn write_line(sheet: &mut RgbImage, text: &str, left: u32, top: u32, brightness: u8) {
    for (place, character) in (0..THUMBNAIL / GLYPH).zip(text.chars()) {
        let glyph = (BASIC_FONTS.get(character).or(LATIN_FONTS.get(character)))
            .or(GREEK_FONTS.get(character))
            .or(BASIC_FONTS.get('?'));
        for (y, bits) in (top..).zip(glyph.unwrap_or_default()) {
            for x in (0..GLYPH).filter(|x| bits >> x & 1 != 0) {
                sheet.put_pixel(left + place * GLYPH + x, y, Rgb([brightness; 3]));
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "drew {} samples in {}", self.keys.len(), Printable(&self.output))
    }
}
