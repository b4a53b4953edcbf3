//! Starts persisters, and starts a trainer's own again whenever it dies.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use forebay_tiers::{Class, Existing};

use crate::error::{Local, Result};
use crate::memory::Session;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// What a persister gets to show up in, and each further one that much longer.
const START_UP: Duration = Duration::from_secs(2);

/// The command that runs [`crate::persist`] on the folder that is added to it. It must detach that
/// from the trainer's process tree, which launchers kill whole.
#[derive(Clone, Default)]
pub struct Launcher(pub Vec<OsString>);

impl Launcher {
    pub(crate) fn start(&self, session: &Session) -> Result<()> {
        let (Some((program, arguments)), Some(setup)) = (self.0.split_first(), session.setup())
        else {
            return Ok(());
        };
        let mut command = Command::new(program);
        if let Some(config) = setup.config.filter(|path| path.exists()) {
            command.env("FOREBAY_CONFIG", config);
        }
        let log = Class::Scratch.open(&session.log_path(), Existing::Append);
        command.stderr(log.at("create", &session.log_path())?);
        command.args(arguments).arg(&session.folder).stdin(Stdio::null()).stdout(Stdio::null());
        let mut child = command.process_group(0).spawn().at("run", program.as_ref())?;
        let _ = std::thread::Builder::new().spawn(move || child.wait());
        Ok(())
    }
}

/// Keeps a session's persister running until it is dropped.
pub(crate) struct Supervisor {
    restarts: Arc<AtomicU32>,
    _stop: Sender<()>,
}

impl Supervisor {
    pub fn start(launcher: Launcher, session: Session) -> Result<Self> {
        launcher.start(&session)?;
        let (restarts, (stop, stopped)) = (Arc::new(AtomicU32::new(0)), channel());
        let (counted, folder) = (restarts.clone(), session.folder.clone());
        let watch = move || {
            let (mut started, mut unseen) = (Instant::now(), 1);
            while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                if !session.lacks_persister() {
                    unseen = 0;
                } else if started.elapsed() >= unseen * START_UP {
                    let _ = launcher.start(&session);
                    (started, unseen) = (Instant::now(), unseen + 1);
                    counted.fetch_add(1, Relaxed);
                }
            }
        };
        std::thread::Builder::new()
            .name("forebay-watch".into())
            .spawn(watch)
            .at("watch", &folder)?;
        Ok(Self { restarts, _stop: stop })
    }

    pub fn restarts(&self) -> u32 {
        self.restarts.load(Relaxed)
    }
}
