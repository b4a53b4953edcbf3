//! The protocol under a fault at every one of its operations.

mod disk;

use std::path::Path;

use bytes::Bytes;
use disk::{Fault, Forgetful, Sync};

use super::*;
use crate::error::Result;
use crate::manifest::{File, Part, SaveId};
use crate::storage::Folder;

const ROOT: &str = "/mnt/run";
const LAYOUTS: [Layout; 2] = [Layout::Steps, Layout::Plain];
const KEEP_TWO: Retention =
    Retention { last: Some(2), every: None, best: 0, higher_is_better: false };
/// Each job's tags: one is saved twice, and the second job rolls back.
const JOBS: [&[&str]; 2] = [&["1", "2", "2", "3"], &["2", "4"]];

fn with_site<T>(disk: &Forgetful, layout: Layout, work: impl FnOnce(Site) -> T) -> T {
    work(Site { storage: &Folder { disk, root: ROOT.into() }, layout })
}

fn content(id: SaveId, rank: usize) -> Bytes {
    format!("{id} {rank}").into()
}

fn part(site: Site, id: SaveId, tag: &str, rank: usize, ranks: usize) -> Save {
    let folder = if site.layout == Layout::Plain { format!("{tag}/") } else { String::new() };
    let files = vec![File { name: format!("{folder}rank-{rank}.pt"), size: 0, crc32: 0 }];
    let parts = vec![Part { rank, content: None, files }];
    Save { id, tag: tag.into(), ranks, sets_latest: true, parts, ..Save::default() }
}

/// As a persister does, it tries again after a failure.
fn insist<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    attempt().or_else(|_| attempt())
}

fn store(site: Site, id: SaveId, tag: &str, ranks: usize) -> Result<Save> {
    for rank in 0..ranks {
        insist(|| site.store(&part(site, id, tag, rank, ranks), vec![content(id, rank)]))?;
    }
    Ok(part(site, id, tag, 0, ranks))
}

fn save(site: Site, id: SaveId, tag: &str, ranks: usize) -> Result<()> {
    let save = store(site, id, tag, ranks)?;
    let retention = if site.layout == Layout::Steps { KEEP_TWO } else { Retention::default() };
    insist(|| site.conclude(&save, retention, id.sequence == 1)).map(drop)
}

/// Returns the last save that was confirmed.
fn train(site: Site) -> Option<SaveId> {
    let mut confirmed = None;
    for (job, tags) in JOBS.iter().enumerate() {
        let Ok(claim) = insist(|| site.claim()) else { break };
        for (id, tag) in (1..).map(|it| claim.id(it)).zip(*tags) {
            confirmed = save(site, id, tag, 2 - job).ok().map(|()| id).or(confirmed);
        }
    }
    confirmed
}

/// What is wrong with a location in which `confirmed` was promised.
fn flaw(site: Site, confirmed: Option<SaveId>) -> Option<String> {
    let read = |path: &str| site.storage.read(path).expect("no fault is left").map(|it| it.bytes);
    let Catalog { saves, damaged } = site.catalog().expect("no fault is left");
    let is_whole = |save: &Save| {
        let has = |(rank, file): (_, &File)| {
            read(&site.file_path(save, &file.name)) == Some(content(save.id, rank))
        };
        save.files().count() == save.ranks && save.files().enumerate().all(has)
    };
    if let Some(save) = saves.iter().find(|save| !is_whole(save)) {
        return Some(format!("{} is torn", save.id));
    } else if !damaged.is_empty() || saves.first().map(|it| it.id) < confirmed {
        return Some(format!("{confirmed:?} is lost; {damaged:?}"));
    } else if confirmed.is_some_and(|id| !site.knows(Claim::of(id)).expect("no fault is left")) {
        return Some("the claim is lost".into());
    } else if site.layout == Layout::Steps {
        return None;
    }
    // What a program sees that knows nothing of manifests.
    let Some(tag) = site.latest().expect("no fault is left") else {
        return confirmed.map(|_| "latest is lost".into());
    };
    let names = site.storage.list(&tag).expect("no fault is left").into_iter().map(|it| it.0);
    let files: Vec<_> = names
        .filter(|it| it.ends_with(".pt"))
        .filter_map(|it| read(&format!("{tag}/{it}")))
        .collect();
    let id =
        files.first().and_then(|it| SaveId::parse(str::from_utf8(it).ok()?.split(' ').next()?));
    let is_one_save =
        |id: SaveId| (1..=2).any(|ranks| (0..ranks).map(|it| content(id, it)).eq(files.clone()));
    (id < confirmed || !id.is_some_and(is_one_save)).then(|| format!("{tag} holds {files:?}"))
}

/// The first flaw that a crash or a power cut shows after this fault.
fn flaw_after(layout: Layout, fault: (usize, Fault), skipped: Option<Sync>) -> Option<String> {
    let disk = Forgetful::new(Some(fault), skipped);
    let confirmed = with_site(&disk, layout, train);
    disk.state().fault = None;
    let mut seed = fault.0 as u64;
    let mut toss = || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        seed >> 63 == 1
    };
    let mut outcomes = vec![disk.after_power_cut(|| false), disk.after_power_cut(|| true)];
    outcomes.extend((0..3).map(|_| disk.after_power_cut(&mut toss)));
    outcomes.push(disk);
    outcomes.iter().find_map(|disk| {
        with_site(disk, layout, |site| {
            flaw(site, confirmed).or_else(|| flaw_after_restart(disk, site))
        })
    })
}

/// The next job saves, and then nothing may be left but what the manifests need.
fn flaw_after_restart(disk: &Forgetful, site: Site) -> Option<String> {
    let id = site.claim().expect("no fault is left").id(1);
    save(site, id, "2", 1).expect("no fault is left");
    let saves = site.catalog().expect("no fault is left").saves;
    let is_needed = |path: &str| {
        let is_of = |save: &Save| match save.is_published {
            true => save.files().any(|file| path == file.name),
            false => path.starts_with(&site.save_folder(save)) && !path.ends_with(".tmp"),
        };
        ["_forebay/generation", "_forebay/.forebay-", "latest"]
            .iter()
            .any(|it| path.starts_with(it))
            || saves.iter().any(|save| is_of(save) || path == site.manifest_path(&save.tag))
    };
    let files = disk.files(Path::new(ROOT));
    let mut paths = files.iter().filter_map(|it| it.strip_prefix(ROOT).ok()?.to_str());
    flaw(site, Some(id))
        .or_else(|| paths.find(|it| !is_needed(it)).map(|it| format!("{it} is left")))
}

fn undisturbed(layout: Layout) -> Forgetful {
    let disk = Forgetful::new(None, None);
    assert!(with_site(&disk, layout, train).is_some());
    disk
}

fn check_every_operation(fault: Fault) {
    for layout in LAYOUTS {
        let operations = undisturbed(layout).state().operations;
        assert!(operations > 300);
        for at in 1..=operations + 1 {
            assert_eq!(flaw_after(layout, (at, fault), None), None, "{layout:?}, operation {at}");
        }
    }
}

#[test]
fn a_crash_at_any_operation_leaves_a_whole_save_no_older_than_the_confirmed() {
    check_every_operation(Fault::Crash);
}

#[test]
fn so_does_an_error() {
    check_every_operation(Fault::Error);
}

#[test]
fn so_does_an_error_that_has_had_its_effect() {
    check_every_operation(Fault::LostReply);
}

#[test]
fn without_any_one_sync_some_crash_shows_a_flaw() {
    for layout in LAYOUTS {
        let disk = undisturbed(layout);
        let state = disk.state();
        let file_sync = state.syncs.first().expect("there are syncs").0;
        assert!(state.syncs.len() >= 10, "{:?}", state.syncs);
        // A receipt only has to reach the committer. It is synced because every file is.
        let is_of_receipt = |sync: &&Sync| {
            layout == Layout::Plain && sync.1.ends_with("//--/") && sync.0 == file_sync
        };
        for sync in state.syncs.iter().filter(|sync| !is_of_receipt(sync)) {
            let shows = |at| flaw_after(layout, (at, Fault::Crash), Some(sync.clone())).is_some();
            assert!(
                (1..=state.operations + 1).rev().any(shows),
                "{layout:?}: {sync:?} is not needed"
            );
        }
    }
}

#[test]
fn a_job_that_was_taken_over_may_finish_but_neither_prunes_nor_replaces() -> Result<()> {
    for layout in LAYOUTS {
        with_site(&Forgetful::new(None, None), layout, |site| {
            let old = site.claim()?;
            save(site, old.id(1), "1", 1)?;
            let new = site.claim()?;
            save(site, new.id(1), "2", 1)?;
            for (sequence, tag) in [(2, "2"), (3, "3"), (4, "4")] {
                save(site, old.id(sequence), tag, 1)?;
            }
            let ids: Vec<_> = site.catalog()?.saves.iter().map(|save| save.id).collect();
            assert_eq!(ids, [new.id(1), old.id(4), old.id(3), old.id(1)]);
            assert_eq!(flaw(site, Some(new.id(1))), None);
            Ok::<_, crate::Error>(())
        })?;
    }
    Ok(())
}

#[test]
fn any_flipped_bit_of_a_manifest_is_noticed() {
    let site_part = |site: Site| part(site, SaveId::default(), "1", 0, 1);
    let save = Save {
        metric: Some(0.1 + 0.2),
        ..with_site(&Forgetful::new(None, None), Layout::Steps, site_part)
    };
    let text = save.encode();
    assert_eq!(Save::decode(&text), Ok(save.clone()));
    for bit in 0..8 * text.len() {
        let mut flipped = text.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(Save::decode(&flipped).ok().is_none_or(|it| it == save), "bit {bit}");
    }
}
