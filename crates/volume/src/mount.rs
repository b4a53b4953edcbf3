//! `forebay mount`, from the first request to the last upload.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forebay_tiers::Config;
use fuser::{MountOption, Session, SessionACL};

use crate::fs::{Kernel, Volume};
use crate::mount_point::{self, State};
use crate::{At, Error, MountOptions, Result, ending_flag, log};

/// Requests wait for the network on these threads.
const THREADS: usize = 32;
const TICK: Duration = Duration::from_millis(50);
const UPKEEP_EVERY: Duration = Duration::from_secs(1);
/// In place of the kernel's 128, which would take eight requests for each block.
const READ_AHEAD_KIB: &str = "1024";

/// Serves until SIGTERM, SIGINT or an unmount. It is an error if files are not uploaded by then.
pub fn mount(options: &MountOptions, folder: &Path, config: Config) -> Result<()> {
    let (folder, is_ending) = (&std::path::absolute(folder).at("mount on", folder)?, ending_flag());
    let volume = Volume::open(options.clone(), folder, config)?;
    prepare(folder, options.stays)?;

    let session = start(&volume, folder).at("mount on", folder)?;
    let serving = std::thread::spawn(move || session.run());
    if let Ok(device) = fs::metadata(folder).map(|it| it.dev()) {
        let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
        // Only root may.
        #[expect(clippy::disallowed_methods, reason = "a setting, not a file")]
        let _ = fs::write(format!("/sys/class/bdi/{major}:{minor}/read_ahead_kb"), READ_AHEAD_KIB);
    }
    log(format_args!("{} is mounted on {}", volume.root, folder.display()));
    let keeper = volume.clone();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(UPKEEP_EVERY);
            keeper.keep_up();
        }
    });
    while !is_ending.load(Relaxed) && !serving.is_finished() {
        std::thread::sleep(TICK);
    }
    if !options.stays {
        if !serving.is_finished() {
            mount_point::detach(folder).unwrap_or_else(log);
        }
        if mount_point::state(folder) == State::Other {
            // A job that starts now must not fill the bare folder.
            let _ = set_writable(folder, false);
        }
    }
    volume.finish()
}

fn prepare(folder: &Path, stays: bool) -> Result<()> {
    let refuse = |cause| Err(Error(format!("cannot mount on {}: {cause}", folder.display())));
    if stays && !rustix::process::geteuid().is_root() {
        return refuse("only root can make a mount stay");
    }
    while mount_point::state(folder) == State::Dead {
        if stays {
            return Ok(());
        }
        mount_point::detach(folder).at("take over", folder)?;
    }
    fs::create_dir_all(folder).at("create", folder)?;

    if mount_point::state(folder) == State::Live && !mount_point::is_bare(folder) {
        return refuse("something is mounted there");
    } else if fs::read_dir(folder).at("list", folder)?.next().is_some() {
        return refuse("it is not empty, and its files would be hidden");
    }
    // fusermount3 insists on that.
    let _ = set_writable(folder, true);
    Ok(())
}

fn set_writable(folder: &Path, is_writable: bool) -> std::io::Result<()> {
    let mode = fs::metadata(folder)?.mode();
    fs::set_permissions(
        folder,
        Permissions::from_mode(if is_writable { mode | 0o200 } else { mode & !0o222 }),
    )
}

fn start(volume: &Arc<Volume>, folder: &Path) -> std::io::Result<Session<Kernel>> {
    let (options, name, mut config) =
        (&volume.options, volume.root.to_string(), fuser::Config::default());
    config.acl = if options.allows_other { SessionACL::All } else { SessionACL::Owner };
    config.n_threads = Some(THREADS);
    config.mount_options = vec![
        MountOption::FSName(name.clone()),
        MountOption::Subtype("forebay".into()),
        MountOption::DefaultPermissions,
        MountOption::NoAtime,
        if options.is_read_only { MountOption::RO } else { MountOption::RW },
    ];
    let kernel = Kernel::new(volume.clone());
    if options.stays {
        let device = mount_point::stack(folder, &name, options.allows_other, options.is_read_only)?;
        return Session::from_fd(kernel, device, config.acl, config);
    }
    Session::new(kernel, folder, &config)
}
