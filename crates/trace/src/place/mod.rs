//! Says on which device each class belongs, and how long the devices will last.

mod device;
mod flash;
mod print;
mod replay;

use std::collections::BTreeMap;
use std::io;

pub use device::Device;
use device::{DAYS_A_YEAR, Kind, WARRANTY_YEARS};
use replay::{Amplification, Replay};
use serde::Serialize;

use crate::report::text::bytes;
use crate::summary::Peak;
use crate::{Class, Classifier, File, Files, Medium};

const DAY: f64 = 86_400.0;
/// The least that a file system writes.
const PAGE: u64 = 4096;

/// Where everything belongs.
#[derive(Serialize)]
pub struct Advice {
    runs_per_day: f64,
    classes: Vec<Placed>,
    devices: Vec<Load>,
    /// What even the best placement leaves wrong.
    pub problems: Vec<String>,
    write_amplification: Option<Amplification>,
    /// For `forebay.toml`.
    tiers: String,
    variables: BTreeMap<&'static str, String>,
    /// For what only the job's own arguments can move.
    folders: BTreeMap<Class, String>,
}

#[derive(Serialize)]
struct Placed {
    class: Class,
    device: Kind,
    path: String,
    peak_live_bytes: u64,
    bytes_per_day: f64,
}

#[derive(Clone, Serialize)]
struct Load {
    #[serde(flatten)]
    device: Device,
    peak_live_bytes: u64,
    bytes_per_day: f64,
    drive_writes_per_day: f64,
    /// None if it does not wear.
    years: Option<f64>,
}

/// What one run of the job asks of the device of a class.
#[derive(Default)]
struct Demand {
    peak: Peak,
    wear: f64,
    /// The part of the wear that a later run finds done.
    wear_once: f64,
}

/// The bytes that a file takes on flash, and that were written for it. Each sync costs a page.
fn room_and_wear(file: &File) -> (f64, f64) {
    let pages = |bytes: u64| bytes.div_ceil(PAGE) as f64 * PAGE as f64;
    let rewritten = file.syncs.saturating_sub(1) as f64 * PAGE as f64;
    (pages(file.bytes()), pages(file.traffic()) + rewritten)
}

/// The cheapest kind that suits the class comes first. Only scratch may vanish with the power.
fn preferences(class: Class) -> &'static [Kind] {
    use Kind::*;
    match class {
        Class::Dataset | Class::Cache => &[Qlc, Tlc, Slc],
        Class::Checkpoint => &[Tlc, Slc, Qlc],
        Class::Metadata | Class::Log => &[Slc, Tlc, Qlc],
        Class::Scratch => &[Memory, Slc, Tlc, Qlc],
    }
}

impl Load {
    fn new(device: Device, peak_live_bytes: u64, bytes_per_day: f64) -> Self {
        let years = device.endurance.map(|rated| rated / bytes_per_day / DAYS_A_YEAR);
        let drive_writes_per_day = bytes_per_day / device.capacity as f64;
        let years = years.filter(|it| it.is_finite());
        Self { device, peak_live_bytes, bytes_per_day, drive_writes_per_day, years }
    }

    fn with(&self, peak: u64, bytes_per_day: f64) -> Self {
        let peak = self.peak_live_bytes.saturating_add(peak);
        Self::new(self.device.clone(), peak, self.bytes_per_day + bytes_per_day)
    }

    /// It is too small, too slow or too soon worn out; the worst first.
    fn faults(&self) -> [Option<String>; 3] {
        let Device { capacity, bandwidth, .. } = self.device;
        let (peak, rate) = (self.peak_live_bytes, (self.bytes_per_day / DAY) as u64);
        [
            (peak > capacity).then(|| format!("needs {} and has {}", bytes(peak), bytes(capacity))),
            (rate > bandwidth).then(|| {
                format!("must write {}/s and can write {}/s", bytes(rate), bytes(bandwidth))
            }),
            (self.years.filter(|&it| it < WARRANTY_YEARS))
                .map(|years| format!("wears out in {years:.2} years")),
        ]
    }
}

/// Without `runs_per_day`, the job runs back to back. One of the devices is no memory.
pub fn advise(
    files: &impl Files,
    classifier: &Classifier,
    devices: Vec<Device>,
    runs_per_day: Option<f64>,
) -> io::Result<Advice> {
    if devices.iter().all(|it| it.kind == Kind::Memory) {
        return Err(io::Error::other("only scratch may lie in memory; name a flash device too"));
    }
    let runs_per_day = runs_per_day.unwrap_or(DAY / files.job().duration);
    let mut demands: BTreeMap<(Medium, Class), Demand> = BTreeMap::new();
    let (mut mortal, mut surviving) = (Peak::default(), 0.0);
    files.for_each(&mut |mut file| {
        let class = classifier.classify(&mut file);
        let (demand, (room, wear)) =
            (demands.entry((file.medium, class)).or_default(), room_and_wear(&file));
        demand.peak.add(file.born, file.died, room as u64);
        demand.wear += wear;
        if file.died.is_none() && matches!(class, Class::Dataset | Class::Cache) {
            demand.wear_once += wear;
        }
        match (file.medium, file.died) {
            (Medium::Memory, _) => {}
            (_, None) => surviving += room,
            _ => mortal.add(file.born, file.died, room as u64),
        }
        Ok(())
    })?;

    let wear = demands.iter().filter(|it| it.0.0 == Medium::Disk).map(|it| it.1.wear).sum();
    let mut replay = Replay::new(mortal.most() as f64 + surviving, wear);
    files.for_each(&mut |mut file| {
        if file.medium == Medium::Disk {
            let (room, wear) = room_and_wear(&file);
            replay.add(classifier.classify(&mut file), &file, room, wear);
        }
        Ok(())
    })?;

    let mut devices: Vec<_> = devices.into_iter().map(|it| Load::new(it, 0, 0.0)).collect();
    // What lies in memory now stays there, and takes room from scratch.
    let in_memory = demands.iter().filter(|it| it.0.0 == Medium::Memory);
    let in_memory = in_memory.fold(0, |sum: u64, it| sum.saturating_add(it.1.peak.most()));
    if let Some(memory) = devices.iter_mut().find(|it| it.device.kind == Kind::Memory) {
        *memory = memory.with(in_memory, 0.0);
    }
    // The small and busy classes choose first.
    let order = [
        Class::Metadata,
        Class::Log,
        Class::Checkpoint,
        Class::Scratch,
        Class::Cache,
        Class::Dataset,
    ];
    let mut classes = Vec::from(order.map(|class| {
        let demand = demands.remove(&(Medium::Disk, class)).unwrap_or_default();
        let once = demand.wear_once;
        let per_day = (demand.wear - once) * runs_per_day + once * runs_per_day.min(1.0);
        assign(class, demand.peak.most(), per_day, &mut devices)
    }));
    classes.sort_by_key(|it| it.class);

    let problems = devices.iter().flat_map(|load| {
        let Device { kind, path, .. } = &load.device;
        load.faults().into_iter().flatten().map(move |fault| format!("{kind} at {path} {fault}"))
    });
    let memory = devices.iter().map(|it| &it.device).find(|it| it.kind == Kind::Memory);
    Ok(Advice {
        runs_per_day,
        problems: problems.collect(),
        write_amplification: replay.run(),
        tiers: print::tiers(&classes, memory),
        variables: print::variables(&classes),
        folders: print::folders(&classes),
        classes,
        devices,
    })
}

/// Adds a class to the first device that can take it, or else to the one that suffers least.
fn assign(class: Class, peak_live_bytes: u64, bytes_per_day: f64, devices: &mut [Load]) -> Placed {
    let loaded: Vec<_> = devices.iter().map(|it| it.with(peak_live_bytes, bytes_per_day)).collect();
    let loaded = &loaded;
    let of_kind = |&kind| (0..loaded.len()).filter(move |&it| loaded[it].device.kind == kind);
    let harm = |&index: &usize| {
        let load = &loaded[index];
        let overflow = load.peak_live_bytes.saturating_sub(load.device.capacity);
        let years_lost = (WARRANTY_YEARS - load.years.unwrap_or(f64::MAX)).max(0.0);
        (overflow, load.faults()[1].is_some(), years_lost.to_bits())
    };
    let best = preferences(class).iter().flat_map(of_kind).min_by_key(harm);
    let best = best.expect("one device is flash");
    devices[best] = loaded[best].clone();
    let Device { kind: device, path, .. } = devices[best].device.clone();
    Placed { class, device, path, peak_live_bytes, bytes_per_day }
}
