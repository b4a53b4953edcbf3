//! `forebay trace`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use forebay_tiers::{Class, Config, Existing};
use forebay_trace::{CannotRun, Files, Options, Report, Traced};

use crate::place::Rules;
use crate::report::{Printable, print_error};
use crate::{FAILED, SUCCEEDED};

#[derive(clap::Args)]
pub(crate) struct Trace {
    /// Write every file's record to this JSON file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write a page with a timeline and plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Count the bytes of every write, which slows the job down
    #[arg(long)]
    exact: bool,
    /// Name the first phase; without a command, begin this phase of the trace that is running
    #[arg(long, value_name = "NAME")]
    phase: Option<String>,
    #[command(flatten)]
    rules: Rules,
    /// Print no table
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "phase")]
    command: Vec<OsString>,
}

/// Opened before the job starts, so that a wrong path costs no trace, but emptied only after it.
struct Output(File, PathBuf);

impl Output {
    fn open(path: &Path) -> Result<Self> {
        let file = Class::Cache.open(path, Existing::Append);
        Ok(Self(file.with_context(|| format!("cannot write {}", path.display()))?, path.into()))
    }

    fn emptied(&self) -> impl Write {
        // A pipe has no length, and /dev/stdout may hold the job's own output.
        if !self.1.starts_with("/dev/stdout") {
            let _ = self.0.set_len(0);
        }
        BufWriter::with_capacity(1 << 16, &self.0)
    }
}

impl Trace {
    pub fn run(self) -> Result<u8> {
        let phase = self.phase.clone().unwrap_or("run".into());
        if self.command.is_empty() {
            ensure!(self.json.is_none() && self.html.is_none(), "name a command after --");
            forebay_trace::mark_phase(&phase, true);
            return Ok(SUCCEEDED);
        }
        ensure!(self.json.is_none() || self.json != self.html, "--json and --html name one file");
        let config = Config::load()?;
        let [json, html] =
            [&self.json, &self.html].map(|it| it.as_deref().map(Output::open).transpose());
        let (json, html) = (json?, html?);
        let options = Options { command: self.command.clone(), phase, exact: self.exact };
        let traced = match forebay_trace::trace(options, &config) {
            Err(error) if error.get_ref().is_some_and(|it| it.is::<CannotRun>()) => {
                eprintln!("error: {}", Printable(&error.to_string()));
                // As a shell has it.
                return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
            }
            traced => traced.context("cannot trace")?,
        };
        let reported = self.report(&traced, json, html).inspect_err(print_error);
        // A shell only ends its loop if the command has died of the signal itself.
        if let Some(signal @ (libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGKILL)) =
            traced.status.signal()
        {
            signal_hook::low_level::emulate_default_handler(signal)?;
        }
        Ok(match traced.job().exit_code {
            SUCCEEDED if reported.is_err() => FAILED,
            code => code,
        })
    }

    fn report(self, traced: &Traced, json: Option<Output>, html: Option<Output>) -> Result<()> {
        let unwritable = |output: Option<&Output>| match output {
            Some(Output(_, path)) => format!("cannot write {}", path.display()),
            None => "cannot read the tracer's journal".into(),
        };
        let report =
            Report::new(traced, &self.rules.classifier(), json.as_ref().map(Output::emptied));
        let report = report.with_context(|| unwritable(json.as_ref()))?;
        if let Some(html) = &html {
            let mut out = html.emptied();
            let written = out.write_all(report.html().as_bytes()).and_then(|()| out.flush());
            written.with_context(|| unwritable(Some(html)))?;
        }
        if !self.quiet {
            // Standard output is the command's.
            write!(io::stderr(), "\n{report}")?;
        }
        match &traced.failure {
            Some(failure) => bail!("{failure}"),
            None => Ok(()),
        }
    }
}
