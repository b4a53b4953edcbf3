//! `forebay info`.

use std::collections::BTreeMap;
use std::fmt;

use forebay_dataset::Dataset;
use forebay_image::Size;
use forebay_loader::Survey;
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
    classes: Vec<Class>,
    survey: Images,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Class {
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

pub(crate) fn describe(dataset: &Dataset) -> Info {
    let mut classes: Vec<_> =
        dataset.classes().iter().map(|name| Class { name: name.clone(), samples: 0 }).collect();
    for label in (0..dataset.len()).filter_map(|row| dataset.label(row)) {
        classes[label as usize].samples += 1;
    }
    let survey = Survey::of(dataset);
    let mut formats = BTreeMap::new();
    survey.images.iter().for_each(|image| *formats.entry(image.0).or_default() += 1);
    let mut sizes: Vec<Size> = survey.images.iter().map(|image| image.1).collect();
    sizes.sort_by_key(|size| size.area());
    let sizes = [sizes.first(), sizes.get(sizes.len() / 2), sizes.last()];
    Info {
        source: dataset.root().to_string_lossy().into(),
        format: "folder",
        samples: dataset.len() as u64,
        bytes: (0..dataset.len()).map(|row| dataset.size(row)).sum(),
        classes,
        survey: Images {
            formats,
            sizes: sizes.into_iter().flatten().map(|size| [size.width, size.height]).collect(),
            estimated_decoded_bytes: survey.decoded_bytes() as u64,
        },
        warnings: dataset.warnings().into(),
    }
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "source    {}", Printable(&self.source))?;
        writeln!(f, "format    {}", self.format)?;
        writeln!(f, "samples   {}", HumanCount(self.samples))?;
        writeln!(f, "stored    {}", DecimalBytes(self.bytes))?;
        if let [[w0, h0], [w1, h1], [w2, h2]] = self.survey.sizes[..] {
            let formats = self.survey.formats.iter().map(|(name, count)| format!("{count} {name}"));
            writeln!(f, "decoded   about {}", DecimalBytes(self.survey.estimated_decoded_bytes))?;
            writeln!(f, "surveyed  {}", formats.collect::<Vec<_>>().join(", "))?;
            writeln!(f, "sizes     {w0} x {h0} to {w2} x {h2}, median {w1} x {h1}")?;
        } else {
            writeln!(f, "surveyed  no sample could be opened; `forebay check` says why")?;
        }
        writeln!(f, "classes   {}", HumanCount(self.classes.len() as u64))?;
        for (label, class) in self.classes.iter().enumerate().take(CLASSES_SHOWN) {
            writeln!(f, "{label:>8}  {} ({})", Printable(&class.name), HumanCount(class.samples))?;
        }
        if self.classes.len() > CLASSES_SHOWN {
            writeln!(f, "     ...  --json lists them all")?;
        }
        Ok(())
    }
}
