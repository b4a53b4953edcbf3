//! The phases that the job has marked. Each of its ranks may make the same marks.

use crate::Phase;

/// Later marks are ignored.
pub(super) const MOST_PHASES: usize = 100_000;

pub(super) struct Phases {
    pub list: Vec<Phase>,
    /// Those that have begun and not ended, the latest last.
    open: Vec<String>,
}

impl Phases {
    pub fn new(first: String) -> Self {
        Self { list: vec![Phase { name: first.clone(), start: 0.0 }], open: vec![first] }
    }

    pub fn mark(&mut self, name: String, begins: bool, now: f64) {
        if self.list.len() >= MOST_PHASES {
            return;
        }
        let place = self.open.iter().rposition(|it| *it == name);
        match (begins, place) {
            (true, Some(place)) if place + 1 == self.open.len() => {}
            (true, _) => self.open.push(name),
            (false, Some(place)) => self.open.truncate(place.max(1)),
            (false, None) => {}
        }
        let current = &self.open[self.open.len() - 1];
        if self.list.last().is_some_and(|it| it.name != *current) {
            self.list.push(Phase { name: current.clone(), start: now });
        }
    }
}
