//! What the page plots. It has the same size for any number of files.

use std::collections::BTreeMap;

use crate::{Class, File, Medium};

pub(super) const BINS: usize = 400;
const LARGEST_FILES: usize = 24;
/// Files closer together than this, in decades of size and of lifetime, share a dot.
const CELL: f64 = 0.1;
/// Shorter lives are drawn as this long.
pub(super) const SHORTEST: f64 = 1e-4;

pub(super) struct Plots {
    pub duration: f64,
    /// For each bin, by how much the mean of the live bytes differs from the bin before.
    changes: BTreeMap<(Medium, Class), Vec<f64>>,
    /// By class, whether they are alive, and cell: how many there are, and the first of them.
    pub dots: BTreeMap<(Class, bool, [i32; 2]), (u64, File)>,
    /// The largest first.
    pub largest: Vec<(Class, File)>,
}

impl Plots {
    pub fn new(duration: f64) -> Self {
        Self { duration, changes: BTreeMap::new(), dots: BTreeMap::new(), largest: Vec::new() }
    }

    pub fn add(&mut self, class: Class, file: &File) {
        let changes =
            self.changes.entry((file.medium, class)).or_insert_with(|| vec![0.0; BINS + 2]);
        let bytes = file.bytes() as f64;
        for (time, change) in [(file.born, bytes), (file.died.unwrap_or(self.duration), -bytes)] {
            let place = (time / self.duration).clamp(0.0, 1.0) * BINS as f64;
            changes[place as usize] += change * (1.0 - place.fract());
            changes[place as usize + 1] += change * place.fract();
        }
        let cell = self.decades(file).map(|it| (it / CELL).round() as i32);
        let dot = self.dots.entry((class, file.died.is_none(), cell));
        dot.or_insert_with(|| (0, file.clone())).0 += 1;
        let rank = self.largest.partition_point(|it| it.1.bytes() >= file.bytes());
        if rank < LARGEST_FILES {
            self.largest.insert(rank, (class, file.clone()));
            self.largest.truncate(LARGEST_FILES);
        }
    }

    /// The logarithms of a file's age and size.
    pub fn decades(&self, file: &File) -> [f64; 2] {
        let age = file.died.unwrap_or(self.duration) - file.born;
        [age.max(SHORTEST).log10(), (file.size.max(1) as f64).log10()]
    }

    /// For each class, the live bytes of it and the classes before it in each bin.
    pub fn stacked(&self, medium: Medium) -> Vec<(Class, Vec<f64>)> {
        let mut below = vec![0.0; BINS];
        let stack = |(&(_, class), changes): (&(Medium, Class), &Vec<f64>)| {
            let mut live = 0.0;
            for (below, change) in below.iter_mut().zip(changes) {
                live += change;
                *below += f64::max(live, 0.0);
            }
            (class, below.clone())
        };
        self.changes.iter().filter(|it| it.0.0 == medium).map(stack).collect()
    }
}
