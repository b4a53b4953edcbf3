//! What an index says about its rows as a whole. Packs and saved indexes store it, as JSON.

use serde::{Deserialize, Serialize};

use super::Cut;

/// How a dataset is stored.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Images, in a folder for each class.
    #[default]
    Folder,
    /// A CSV or TSV manifest.
    Csv,
    /// A manifest with one JSON object on each line.
    Jsonl,
    /// A manifest, or a table with embedded images.
    Parquet,
    /// COCO's JSON.
    Coco,
    /// Tar shards.
    WebDataset,
    /// CIFAR-10's binary files.
    Cifar10,
    /// NumPy arrays.
    Npy,
    /// What `forebay pack` writes.
    Pack,
    /// What `save_index` writes.
    Index,
    /// Files of token ids.
    Tokens,
}

impl Format {
    /// Each format and its name.
    pub const ALL: [(Self, &str); 11] = [
        (Self::Folder, "folder"),
        (Self::Csv, "csv"),
        (Self::Jsonl, "jsonl"),
        (Self::Parquet, "parquet"),
        (Self::Coco, "coco"),
        (Self::WebDataset, "webdataset"),
        (Self::Cifar10, "cifar10"),
        (Self::Npy, "npy"),
        (Self::Pack, "pack"),
        (Self::Index, "index"),
        (Self::Tokens, "tokens"),
    ];

    /// What users call it.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

impl std::str::FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = if name == "tsv" { "csv" } else { name };
        let names = || Self::ALL.map(|it| it.1).join(", ");
        let found = Self::ALL.iter().find(|it| it.1 == name).map(|it| it.0);
        found.ok_or_else(|| format!("format must be one of {}, not {name:?}", names()))
    }
}

/// The layout of images that are stored as bare bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RawImage {
    /// Columns.
    pub width: usize,
    /// Rows.
    pub height: usize,
    /// 1 for grey, 3 for RGB, 4 with alpha.
    pub channels: usize,
    /// Whether each channel has a plane of its own.
    pub planar: bool,
}

/// The type of the field `array`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArrayType {
    /// As NumPy writes it, such as `<f4`.
    pub dtype: String,
    /// Of one sample.
    pub shape: Vec<u64>,
}

/// What holds for all rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    /// How the samples are stored.
    pub format: Format,
    /// For a saved index, the folder that its files' names start from.
    pub root: Option<String>,
    /// Class names in the order of their labels.
    pub classes: Vec<String>,
    /// The fields whose bytes lie in files. `image` comes first, if there is one.
    pub stored: Vec<String>,
    /// The fields of a batch unless the user names others.
    pub natural: Vec<String>,
    /// Set if images are not encoded.
    pub raw_image: Option<RawImage>,
    /// Set if there is a field `array`.
    pub array: Option<ArrayType>,
    /// Set if the rows are windows of tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut: Option<Cut>,
    /// Whether rows have boxes.
    pub has_boxes: bool,
    /// Whether the stored fields must first be unpacked from Parquet files.
    pub is_embedded: bool,
    /// Whether another file names the samples' files, so that opening must look at each again.
    pub names_files: bool,
    /// What the user should know, such as files that were left out.
    pub warnings: Vec<String>,
}

impl Meta {
    /// For images with or without labels.
    pub(crate) fn images(format: Format, classes: Option<Vec<String>>) -> Self {
        let natural = ["image", "label"][..1 + usize::from(classes.is_some())].iter();
        Self {
            format,
            natural: natural.map(|&it| it.into()).collect(),
            stored: vec!["image".into()],
            classes: classes.unwrap_or_default(),
            ..Self::default()
        }
    }

    /// Whether stored field 0 is an image.
    pub fn has_images(&self) -> bool {
        self.stored.first().is_some_and(|first| first == "image")
    }
}
