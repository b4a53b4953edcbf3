//! The parts of a COCO file that we read.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
#[serde(expecting = "COCO's object of images, annotations and categories")]
pub(super) struct File {
    pub images: Vec<Image>,
    #[serde(default)]
    pub annotations: Vec<Annotation>,
    #[serde(default)]
    pub categories: Vec<Category>,
}

#[derive(Deserialize)]
pub(super) struct Image {
    pub id: i64,
    pub file_name: String,
    pub width: Option<f64>,
    pub height: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct Category {
    pub id: i64,
    pub name: String,
}

#[derive(Deserialize)]
pub(super) struct Annotation {
    pub image_id: i64,
    pub category_id: Option<i64>,
    /// Left, top, width and height.
    pub bbox: Option<Vec<f32>>,
    pub area: Option<f32>,
    pub iscrowd: Option<Flag>,
    pub segmentation: Option<Segmentation>,
    pub caption: Option<String>,
}

impl Annotation {
    /// As opposed to a caption of the whole image.
    pub fn is_object(&self) -> bool {
        self.caption.is_none() || self.bbox.is_some() && self.category_id.is_some()
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(untagged, expecting = "0 or 1")]
pub(super) enum Flag {
    Number(u8),
    Bool(bool),
}

impl Flag {
    pub fn is_set(self) -> bool {
        !matches!(self, Self::Number(0) | Self::Bool(false))
    }
}

pub(super) enum Segmentation {
    Polygons(Vec<Vec<f64>>),
    /// The height, the width, then the lengths of alternating runs down the columns, zeros first.
    Runs(Vec<u32>),
}

#[derive(Deserialize)]
struct Rle {
    size: Option<[u32; 2]>,
    counts: Option<Counts>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list or a string of run lengths")]
enum Counts {
    Plain(Vec<u32>),
    Packed(String),
}

/// By hand, as an untagged enum would buffer every polygon and so double the time of a load.
impl<'de> Deserialize<'de> for Segmentation {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Segmentation;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list of polygons or a run-length encoding")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Segmentation, A::Error> {
                Deserialize::deserialize(SeqAccessDeserializer::new(list))
                    .map(Segmentation::Polygons)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Segmentation, A::Error> {
                let Rle { size, counts } = Rle::deserialize(MapAccessDeserializer::new(map))?;
                let Some((size, counts)) = size.zip(counts) else {
                    return Ok(Segmentation::Polygons(Vec::new()));
                };
                let counts = match counts {
                    Counts::Plain(counts) => Some(counts),
                    Counts::Packed(text) => unpack(&text),
                };
                let pixels = u64::from(size[0]) * u64::from(size[1]);
                let counts =
                    counts.filter(|it| it.iter().copied().map(u64::from).sum::<u64>() == pixels);
                let counts = counts
                    .ok_or_else(|| de::Error::custom("a mask's runs do not add up to its size"))?;
                Ok(Segmentation::Runs([&size, &counts[..]].concat()))
            }
        }

        from.deserialize_any(Either)
    }
}

/// Each character, less 48, holds five bits of a signed number, and a sixth says that more follow.
/// From the fourth on, a number is the difference from the run two before.
fn unpack(text: &str) -> Option<Vec<u32>> {
    let mut counts: Vec<u32> = Vec::new();
    for digits in text.as_bytes().split_inclusive(|byte| byte.wrapping_sub(48) & 32 == 0) {
        let bits = Some(5 * digits.len()).filter(|&bits| bits <= 40)?;
        let unsigned = digits
            .iter()
            .rev()
            .fold(0, |sum, byte| sum << 5 | i64::from(byte.wrapping_sub(48) & 31));
        let base = if counts.len() > 2 { counts[counts.len() - 2] } else { 0 };
        counts
            .push(u32::try_from(i64::from(base) + (unsigned << (64 - bits) >> (64 - bits))).ok()?);
    }
    Some(counts)
}
