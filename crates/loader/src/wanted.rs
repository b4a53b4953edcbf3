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
    /// The stored fields that come as bytes, by number.
    pub stored: Vec<usize>,
}

impl Wanted {
    /// A target depends on the size of its image, and on what becomes of that.
    pub(crate) fn needs_images(&self) -> bool {
        self.images || self.targets
    }
}
