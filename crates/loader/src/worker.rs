//! What each of an epoch's threads does.

use std::time::{Duration, Instant};

use forebay_image::guarded;
use forebay_order::{Dealt, Home};

use crate::assembly::{Assembly, Loaded, Outcome};
use crate::schedule::Schedule;
use crate::task::{Task, Workbench};
use crate::{Error, Job};

/// A run of slots should take about this long: enough to make locks and wake-ups negligible,
/// yet short beside a training step.
const RUN_TIME: Duration = Duration::from_micros(400);
const MAX_RUN: usize = 256;

/// With half of all samples bad, every one of these fails once in 2^64 positions.
const SUBSTITUTES: usize = 64;

pub(crate) fn work(schedule: &Schedule) {
    let job = &schedule.plan.job;
    let mut worker = Worker { schedule, workbench: Workbench::new(&job.sources) };
    let (mut parts, mut outcomes, mut finished) = (Vec::new(), Vec::new(), Vec::new());
    let mut run = 1;
    while schedule.claim(run, &mut parts).is_some() {
        let (start, mut done) = (Instant::now(), 0);
        worker.workbench.tools.stopwatch.lap();
        for part in parts.drain(..) {
            let samples = part.assembly.samples.get_or_init(|| schedule.plan.batch(part.batch));
            for place in part.places.clone() {
                if schedule.is_stopped() {
                    return;
                }
                let slot = part.batch * job.course.batch_size.get() + place;
                outcomes.push(worker.fill(samples[place], slot, &part.assembly, place));
                done += 1;
            }
            let batch = part.assembly.fill(part.places.start, outcomes.drain(..), &schedule.plan);
            let tools = &mut worker.workbench.tools;
            let complete = |batch| schedule.plan.complete(batch, samples[0].position, tools);
            finished.extend(batch.map(|batch| (part.batch, batch.and_then(complete))));
        }
        job.counters.add(std::mem::take(&mut worker.workbench.tools.stats));
        if !finished.is_empty() {
            schedule.publish(finished.drain(..));
        }
        let fitting = RUN_TIME.div_duration_f64(start.elapsed() / done) as usize;
        run = fitting.clamp(1, MAX_RUN.min(2 * run));
    }
}

struct Worker<'a> {
    schedule: &'a Schedule,
    workbench: Workbench,
}

impl Worker<'_> {
    fn fill(&mut self, dealt: Dealt, slot: usize, assembly: &Assembly, place: usize) -> Outcome {
        let schedule = self.schedule;
        let Job { course, options, .. } = &*schedule.plan.job;
        let mut load = |dealt, turn| self.load(dealt, turn, assembly, place);
        let failed = |error| Outcome { error: Some(Box::new(error)), ..Outcome::default() };
        let bad = match load(dealt, Some(slot)) {
            Ok(loaded) => return Outcome { loaded: Some(loaded), ..Outcome::default() },
            Err(Error::Sample(bad)) if options.skip_bad_samples => Box::new(bad),
            Err(error) => return failed(error),
        };
        if !course.shuffle {
            return Outcome { skipped: Some(bad), ..Outcome::default() };
        }
        let substitutes = schedule.plan.order.substitutes(dealt.position).take(SUBSTITUTES);
        let home = if course.split.ranks() == 1 { Home::Rank } else { Home::Away };
        for sample in substitutes.take_while(|_| !schedule.is_stopped()) {
            match load(Dealt { sample, home, ..dealt }, None) {
                Ok(loaded) => {
                    return Outcome { loaded: Some(loaded), skipped: Some(bad), error: None };
                }
                // It is reported when its own position comes.
                Err(Error::Sample(_)) => {}
                Err(error) => return failed(error),
            }
        }
        failed(Error::MostlyBad { failed: SUBSTITUTES + 1, tried: SUBSTITUTES + 1, last: *bad })
    }

    fn load(
        &mut self,
        dealt: Dealt,
        turn: Option<usize>,
        assembly: &Assembly,
        place: usize,
    ) -> Result<Loaded, Error> {
        let (plan, origin) =
            (&*self.schedule.plan, self.schedule.plan.job.sources.origin(dealt.sample));
        let dataset = &plan.job.sources.datasets()[origin.source];
        let feed = &self.schedule.feeds[origin.source];
        let task = Task { plan, dataset, feed, dealt, origin, turn, assembly, place };
        guarded(|| task.load(&mut self.workbench)).map_err(|crash| task.bad(crash))?
    }
}
