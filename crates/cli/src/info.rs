//! `forebay info`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use forebay_dataset::{Dataset, NO_CATEGORY};
use forebay_image::Size;
use forebay_loader::Survey;
use forebay_store::Stop;
use indicatif::{DecimalBytes, HumanCount};
use serde::Serialize;

use crate::report::Printable;

const CLASSES_SHOWN: usize = 20;

#[derive(Serialize)]
pub(crate) struct Info {
    source: String,
    format: &'static str,
    samples: u64,
    bytes: u64,
    fields: Vec<String>,
    classes: Vec<Class>,
    survey: Option<Images>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Class {
    label: usize,
    name: String,
    samples: u64,
}

#[derive(Serialize)]
struct Images {
    formats: BTreeMap<&'static str, usize>,
    /// The smallest, the median and the largest, each as width and height.
    sizes: Vec<[usize; 2]>,
    estimated_decoded_bytes: u64,
}

pub(crate) fn describe(dataset: &Dataset) -> anyhow::Result<Info> {
    let meta = dataset.meta();
    let mut classes: Vec<_> = (0..)
        .zip(&meta.classes)
        .map(|(label, name)| Class { label, name: name.clone(), samples: 0 })
        .collect();
    for row in dataset.rows() {
        let of_objects = meta
            .has_boxes
            .then(|| dataset.annotations(row).labels.iter().copied().collect::<BTreeSet<_>>());
        for label in dataset.label(row).into_iter().chain(of_objects.into_iter().flatten()) {
            classes.get_mut(label as usize).into_iter().for_each(|class| class.samples += 1);
        }
    }
    classes.retain(|class| class.samples > 0 || class.name != NO_CATEGORY);
    Ok(Info {
        source: dataset.url().into(),
        format: meta.format.name(),
        samples: dataset.len() as u64,
        bytes: dataset.rows().map(|row| dataset.size(row)).sum(),
        fields: dataset.fields(),
        classes,
        survey: meta
            .has_images()
            .then(|| Survey::of(dataset, &Stop::default()))
            .transpose()?
            .map(summarise),
        warnings: dataset.warnings().into(),
    })
}

fn summarise(survey: Survey) -> Images {
    let mut formats = BTreeMap::new();
    survey.images.iter().for_each(|image| *formats.entry(image.0).or_default() += 1);
    let mut sizes: Vec<Size> = survey.images.iter().map(|image| image.1).collect();
    sizes.sort_by_key(|size| size.area());
    let sizes = [sizes.first(), sizes.get(sizes.len() / 2), sizes.last()];
    let sizes = sizes.into_iter().flatten().map(|size| [size.width, size.height]).collect();
    Images { formats, sizes, estimated_decoded_bytes: survey.decoded_bytes() as u64 }
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "source    {}", Printable(&self.source))?;
        writeln!(f, "format    {}", self.format)?;
        writeln!(f, "samples   {}", HumanCount(self.samples))?;
        writeln!(f, "stored    {}", DecimalBytes(self.bytes))?;
        writeln!(f, "fields    {}", Printable(&self.fields.join(", ")))?;
        self.survey.iter().try_for_each(|images| images.fmt(f))?;
        writeln!(f, "classes   {}", HumanCount(self.classes.len() as u64))?;
        for class in self.classes.iter().take(CLASSES_SHOWN) {
            writeln!(
                f,
                "{:>8}  {} ({})",
                class.label,
                Printable(&class.name),
                HumanCount(class.samples)
            )?;
        }
        if self.classes.len() > CLASSES_SHOWN {
            writeln!(f, "     ...  --json lists them all")?;
        }
        Ok(())
    }
}

impl fmt::Display for Images {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [[w0, h0], [w1, h1], [w2, h2]] = self.sizes[..] else {
            return writeln!(f, "surveyed  no sample could be opened; `forebay check` says why");
        };
        let formats = self.formats.iter().map(|(name, count)| format!("{count} {name}"));
        writeln!(f, "decoded   about {}", DecimalBytes(self.estimated_decoded_bytes))?;
        writeln!(f, "surveyed  {}", formats.collect::<Vec<_>>().join(", "))?;
        writeln!(f, "sizes     {w0} x {h0} to {w2} x {h2}, median {w1} x {h1}")
    }
}
