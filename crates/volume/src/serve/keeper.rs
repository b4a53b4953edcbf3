//! Keeps the volumes of one shared config mounted, for platforms that know only bind mounts.
//!
//! Each folder starts as a dead mount, in which everything is an error, and the volume is mounted on
//! top. So is each new mount after a crash, which is how containers that are running get to see it.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use forebay_store::{Location, Stop, Stores, split_remote_scheme};
use forebay_tiers::{Class, Config, System, write_durably};
use rustix::mount::MountFlags;

use super::ServeOptions;
use crate::mount_point::{self, State};
use crate::spec::{self, DRIVER, Entry, Kind};
use crate::{At, Error, Result, log};

const LOOK_EVERY: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(5);
const LARGEST_CONFIG: u64 = 4 << 20;
/// Whoever can write the config must not reach the hosts' own disks.
const FILE_SYSTEMS: [&str; 3] = ["nfs", "nfs4", "tmpfs"];
const FLAGS: [(&str, MountFlags); 7] = [
    ("ro", MountFlags::RDONLY),
    ("rw", MountFlags::empty()),
    ("noexec", MountFlags::NOEXEC),
    ("noatime", MountFlags::NOATIME),
    ("nodiratime", MountFlags::NODIRATIME),
    ("nosuid", MountFlags::NOSUID),
    ("nodev", MountFlags::NODEV),
];

pub(super) struct Keeper {
    options: Arc<ServeOptions>,
    shared: Location,
}

/// What is mounted for a volume: the driver, its options, and whether it is read-only.
type Wanted = (String, BTreeMap<String, String>, bool);

impl Keeper {
    pub fn new(options: Arc<ServeOptions>, config: Config) -> Result<Option<Self>> {
        let shared = options
            .shared
            .as_ref()
            .map(|url| Stores::new(config).locate(url.as_ref()))
            .transpose()?;
        Ok(shared.map(|shared| Self { options, shared }))
    }

    pub fn run(&mut self) {
        // The last good copy serves while the store is down, after a reboot too.
        let mut wanted = fs::read_to_string(self.copy_path()).ok().and_then(|it| parse(&it).ok());
        let (mut tending, mut last_failure) = (HashMap::<String, JoinHandle<()>>::new(), None);
        let (mut reading, mut read_at) = (None::<JoinHandle<_>>, None::<Instant>);
        loop {
            if reading.is_none() && read_at.is_none_or(|it| it.elapsed() >= self.options.refresh) {
                let (shared, copy) = (self.shared.clone(), self.copy_path());
                reading = Some(std::thread::spawn(move || read(&shared, &copy)));
            }
            if let Some(Ok(outcome)) = reading.take_if(|it| it.is_finished()).map(JoinHandle::join)
            {
                let failure = outcome.map(|it| wanted = Some(it)).err().map(|it: Error| it.0);
                failure.iter().filter(|_| failure != last_failure).for_each(log);
                (last_failure, read_at) = (failure, Some(Instant::now()));
            }
            tending.retain(|_, thread| !thread.is_finished());
            let known = fs::read_dir(&self.options.run).into_iter().flatten().flatten();
            let known = known
                .filter_map(|it| Some(it.file_name().to_str()?.strip_suffix(".kept")?.to_string()));
            if let Some(wanted) = &wanted {
                for name in known.chain(wanted.keys().cloned()) {
                    // On threads, since a server that is down may hold one up for minutes.
                    let (options, own) = (self.options.clone(), wanted.get(&name).cloned());
                    tending
                        .entry(name.clone())
                        .or_insert_with(|| std::thread::spawn(move || keep(&options, &name, own)));
                }
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }

    fn copy_path(&self) -> PathBuf {
        self.options.state.join("shared.yaml")
    }
}

fn read(shared: &Location, copy: &Path) -> Result<HashMap<String, Wanted>> {
    let (object, stop) = (shared.open(&Stop::default())?, Stop::default());
    let bytes = object.read(0..object.size.min(LARGEST_CONFIG + 1), &stop)?;
    let wanted = str::from_utf8(&bytes).map_err(|it| it.to_string()).and_then(parse);
    let wanted = wanted
        .map_err(|cause| Error(format!("{shared}: {cause}; the volumes stay as they were")))?;
    if fs::read(copy).ok().as_deref() != Some(&bytes) {
        write_durably(&System(Class::Metadata), copy, &bytes).at("write", copy)?;
    }
    Ok(wanted)
}

fn parse(text: &str) -> std::result::Result<HashMap<String, Wanted>, String> {
    spec::shared_volumes(text)?
        .into_iter()
        .map(|(name, entry)| Ok((name, wanted_for(entry)?)))
        .collect()
}

fn wanted_for(entry: Entry) -> std::result::Result<Wanted, String> {
    let option = |key| entry.options.get(key).map_or("", |it| it);
    let is_remote = split_remote_scheme(option("url")).is_some();
    let options = match (entry.kind, entry.driver()) {
        (Kind::Tmpfs, _) => {
            let size = entry.size.map(|it| format!(",size={it}")).unwrap_or_default();
            let data = format!("mode={:o}{size}", entry.mode.unwrap_or(0o1777));
            [("type", "tmpfs"), ("device", "tmpfs"), ("o", &data)]
                .map(|(a, b)| (a.into(), b.into()))
                .into()
        }
        (_, DRIVER) if is_remote => entry.options.clone(),
        (_, "local") if FILE_SYSTEMS.contains(&option("type")) => entry.options.clone(),
        _ => return Err(entry.error("only buckets, NFS and tmpfs are kept mounted")),
    };
    Ok((entry.driver().into(), options, entry.is_read_only))
}

fn keep(options: &ServeOptions, name: &str, wanted: Option<Wanted>) {
    let (folder, note_path) =
        (options.host_root.join(name), options.run.join(format!("{name}.kept")));
    let note = wanted.as_ref().map(|it| serde_json::to_vec(it).expect("every key is text"));
    let is_new = fs::read(&note_path).ok() != note;
    if is_new {
        // No running job has its data swapped: it keeps the old volume, or gets errors.
        mount_point::remove(&folder);
        let _ = fs::remove_file(&note_path);
    }
    let Some(((driver, mut given, is_read_only), note)) = wanted.zip(note) else { return };
    let mut mount = || {
        if is_new || matches!(fs::exists(&folder), Ok(false)) || mount_point::is_bare(&folder) {
            mount_point::create_dead(&folder).at("mount on", &folder)?;
            Class::Metadata.write(&note_path, &note).at("write", &note_path)?;
        }
        match mount_point::state(&folder) {
            State::Dead if driver == DRIVER => {
                given.extend(is_read_only.then(|| ("read-only".into(), "true".into())));
                options.mount(&given, &folder, name)
            }
            State::Dead => {
                mount_as_docker_would(&given, is_read_only, &folder).at("mount on", &folder)
            }
            State::Live | State::Other => Ok(()),
        }
    };
    if let Err(error) = mount() {
        log(format_args!("volume {name}: {error}"));
        std::thread::sleep(RETRY_AFTER);
    }
}

/// With the options of Docker's local driver.
fn mount_as_docker_would(
    options: &BTreeMap<String, String>,
    is_read_only: bool,
    folder: &Path,
) -> std::io::Result<()> {
    let option = |key| options.get(key).map_or("", |it| it);
    let (mut flags, mut data) = (MountFlags::NOSUID | MountFlags::NODEV, Vec::new());
    flags.set(MountFlags::RDONLY, is_read_only);
    for word in option("o").split(',').filter(|it| !it.is_empty()) {
        match (FLAGS.iter().find(|it| it.0 == word), word.strip_prefix("addr=")) {
            (Some((_, flag)), _) => flags |= *flag,
            // The kernel resolves no names.
            (_, Some(host)) => data
                .extend((host, 0).to_socket_addrs()?.next().map(|it| format!("addr={}", it.ip()))),
            _ => data.push(word.into()),
        }
    }
    Ok(rustix::mount::mount(
        option("device"),
        folder,
        option("type"),
        flags,
        &*std::ffi::CString::new(data.join(","))?,
    )?)
}
