//! Replays a trace on the flash model, with all classes in one stream and with a stream for each.
//!
//! The model is scaled so that the job fills it, and the job is run again and again. Each run
//! rewrites what the one before has left. A file's pages are written evenly from its birth to its
//! last write, and freed at its death. What was written beyond its size hits its pages at random.

use serde::Serialize;

use super::flash::Flash;
use crate::{Class, File};

/// The pages that the model holds.
pub(super) const CAPACITY: usize = 1 << 18;
const SPARE: f64 = 0.07;
/// A job that writes more than this many pages gets larger pages, and other data fills the rest.
const MOST_WRITES: usize = 8 * CAPACITY;
/// How often the drive is written over before the measurement, and during it.
const PASSES: usize = 2;

/// Flash writes for each write of the host.
#[derive(Serialize)]
pub(super) struct Amplification {
    pub simulated: bool,
    pub over_provisioning: f64,
    pub mixed: f64,
    pub separated: f64,
}

struct Event {
    time: f64,
    page: u32,
    /// None frees the page.
    class: Option<Class>,
}

pub(super) struct Replay {
    page_bytes: f64,
    events: Vec<Event>,
    pages: u32,
    /// For each class, the parts of a page to store and to rewrite that its files have left over.
    rests: [[f64; 2]; Class::ALL.len()],
    random: fastrand::Rng,
}

impl Replay {
    /// For a job that needs `room` bytes when it is run again and again, and writes `wear` a run.
    pub fn new(room: f64, wear: f64) -> Self {
        Self {
            page_bytes: (room / CAPACITY as f64)
                .max(wear / MOST_WRITES as f64)
                .max(f64::MIN_POSITIVE),
            events: Vec::new(),
            pages: 0,
            rests: Default::default(),
            random: fastrand::Rng::with_seed(0),
        }
    }

    /// The file takes `room` bytes on flash, and writing it took `wear`.
    pub fn add(&mut self, class: Class, file: &File, room: f64, wear: f64) {
        let rests = &mut self.rests[class as usize];
        *rests = [rests[0] + room / self.page_bytes, rests[1] + (wear - room) / self.page_bytes];
        // A small file that is synced very often must not vanish in the rounding.
        let stored = (rests[0] as u32).max(u32::from(rests[1] >= 1.0));
        let rewritten = rests[1] as u32;
        *rests = [rests[0].fract(), rests[1] - f64::from(rewritten)];
        let last_write = file.modified.unwrap_or(file.born).min(file.died.unwrap_or(f64::MAX));
        let span = (last_write - file.born).max(0.0);
        let at = |write: u32, of: u32| file.born + span * f64::from(write) / f64::from(of);
        let (first, class) = (self.pages, Some(class));
        self.pages += stored;
        for page in 0..stored {
            self.events.push(Event { time: at(page, stored), page: first + page, class });
        }
        for write in 0..rewritten {
            let page = self.random.u32(first..self.pages);
            self.events.push(Event { time: at(write, rewritten), page, class });
        }
        if let Some(time) = file.died {
            self.events.extend((first..self.pages).map(|page| Event { time, page, class: None }));
        }
    }

    /// None if the job has written nothing to a disk.
    pub fn run(mut self) -> Option<Amplification> {
        self.events.sort_by(|a, b| a.time.total_cmp(&b.time));
        let writes = self.events.iter().filter(|it| it.class.is_some()).count();
        let runs = (PASSES * CAPACITY).checked_div(writes)? + 1;
        let needed = self.most_pages();
        let other_data = self.pages..self.pages + CAPACITY.saturating_sub(needed) as u32;
        let amplification = |stream_of: fn(Class) -> u8| {
            let numbers = other_data.end as usize;
            let mut flash = Flash::new(needed.max(CAPACITY), SPARE, numbers, Class::ALL.len());
            other_data.clone().for_each(|page| flash.write(page, stream_of(Class::Dataset)));
            let repeat = |flash: &mut Flash| {
                for event in std::iter::repeat_n(&self.events, runs).flatten() {
                    match event.class {
                        Some(class) => flash.write(event.page, stream_of(class)),
                        None => flash.trim(event.page),
                    }
                }
            };
            repeat(&mut flash);
            flash.measure(repeat)
        };
        let (mixed, separated) = (amplification(|_| 0), amplification(|class| class as u8));
        Some(Amplification { simulated: true, over_provisioning: SPARE, mixed, separated })
    }

    /// The most that are valid at once in any run after the first.
    fn most_pages(&self) -> usize {
        let (mut is_valid, mut valid, mut most) = (vec![false; self.pages as usize], 0, 0);
        for event in self.events.iter().chain(&self.events) {
            let is_write = event.class.is_some();
            valid += usize::from(is_write);
            valid -= usize::from(std::mem::replace(&mut is_valid[event.page as usize], is_write));
            most = most.max(valid);
        }
        most
    }
}
