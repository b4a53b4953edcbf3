//! The folders that were renamed. A file's path is brought up to date only when it is needed.

use std::collections::HashMap;
use std::path::PathBuf;

#[derive(Default)]
pub(super) struct Moves {
    /// For each old name, the numbers of its moves and the new names.
    by_source: HashMap<PathBuf, Vec<(u64, PathBuf)>>,
    pub count: u64,
}

impl Moves {
    /// These happen at once, as the two halves of an exchange do.
    pub fn add(&mut self, moves: impl IntoIterator<Item = (PathBuf, PathBuf)>) {
        for (from, to) in moves {
            self.by_source.entry(from).or_default().push((self.count, to));
        }
        self.count += 1;
    }

    /// Where a file is now that had `path` before move number `since`.
    pub fn follow(&self, mut path: PathBuf, mut since: u64) -> PathBuf {
        while since < self.count {
            let next = path.ancestors().skip(1).filter_map(|folder| {
                let moves = self.by_source.get(folder)?;
                let (number, to) = moves.get(moves.partition_point(|it| it.0 < since))?;
                Some((number + 1, to.join(path.strip_prefix(folder).ok()?)))
            });
            let Some(moved) = next.min() else { break };
            (since, path) = moved;
        }
        path
    }
}
