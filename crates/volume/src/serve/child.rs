//! Starts `forebay mount`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use forebay_tiers::{Class, Existing};

use super::ServeOptions;
use crate::mount_point::{self, State};
use crate::options::arguments;
use crate::{At, Error, Result};

/// Docker gives up on a call after a minute.
const PATIENCE: Duration = Duration::from_secs(50);
const POLL: Duration = Duration::from_millis(10);

impl ServeOptions {
    /// Returns once the folder is mounted. It stays, as an error, if that process ends.
    pub(super) fn mount(
        &self,
        options: &BTreeMap<String, String>,
        folder: &Path,
        log_name: &str,
    ) -> Result<()> {
        if mount_point::state(folder) == State::Live {
            return Ok(());
        }
        let (log_path, mut arguments) =
            (self.run.join(format!("{log_name}.log")), arguments(options));
        arguments.insert(1, "--stay".into());
        let log = Class::Metadata.open(&log_path, Existing::Append).at("create", &log_path)?;
        let mut command = Command::new(&self.forebay[0]);
        command.args(&self.forebay[1..]).args(arguments).arg(folder).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        let (mut child, start) =
            (command.spawn().at("run", self.forebay[0].as_ref())?, Instant::now());
        while mount_point::state(folder) != State::Live {
            if start.elapsed() > PATIENCE {
                let _ = child.kill();
            }
            if !matches!(child.try_wait(), Ok(None)) {
                let log = fs::read_to_string(&log_path).unwrap_or_default();
                let last = log.lines().next_back().and_then(|it| it.strip_prefix("error: "));
                return Err(Error(last.unwrap_or("the store has not answered in time").into()));
            }
            std::thread::sleep(POLL);
        }
        std::thread::spawn(move || child.wait());
        Ok(())
    }
}
