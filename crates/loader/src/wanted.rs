//! What a batch holds, besides its rows.

/// The parts of each sample that are loaded.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Without images or targets, no image is read.
    pub images: bool,
    /// Whether a sample must have a label.
    pub labels: bool,
    /// Boxes, moved with the pixels.
    pub targets: bool,
    /// Whether targets have masks.
    pub masks: bool,
    /// Whether crowds count as objects.
    pub crowds: bool,
    /// The stored fields that come as bytes, by name, and whether each must be there and be text.
    pub stored: Vec<(String, bool)>,
    /// What is made of a window of tokens.
    pub tokens: Vec<TokenField>,
}

/// One number for each token of a window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenField {
    /// The token itself.
    Ids,
    /// Its place in its document, counted from the window's start for the first.
    Positions,
    /// The number of its document within the window.
    Documents,
}

impl Wanted {
    /// A target depends on the size of its image, and on what becomes of that.
    pub(crate) fn needs_images(&self) -> bool {
        self.images || self.targets
    }

    pub(crate) fn needs_first_field(&self) -> bool {
        self.needs_images() || !self.tokens.is_empty()
    }
}
