//! The `forebay` command, for both the standalone binary and the Python package.

mod check;
mod info;
mod report;
mod show;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, CommandFactory, Parser};
use forebay_dataset::Dataset;
use indicatif::ProgressBar;
use report::{Printable, print};

const FOUND_BAD_SAMPLES: u8 = 1;
const FAILED: u8 = 2;

/// The storage layer of a machine-learning training job
#[derive(Parser)]
#[command(name = "forebay", version)]
enum Command {
    /// Describe a dataset
    Info(Source),
    /// Draw a contact sheet of random samples
    Show {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        sheet: show::Sheet,
    },
    /// Decode every sample and list the bad ones; exits with 1 if there are any
    Check(Source),
    /// Time the loader beside its peers (needs the Python package)
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct Source {
    /// An image folder
    #[arg(value_hint = clap::ValueHint::DirPath)]
    url: PathBuf,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Source {
    fn open(&self) -> Result<Dataset> {
        let spinner = ProgressBar::new_spinner().with_message("listing");
        spinner.enable_steady_tick(Duration::from_millis(100));
        let dataset = Dataset::open(&self.url, None, &AtomicBool::new(false));
        spinner.finish_and_clear();
        let dataset = dataset?;
        for warning in dataset.warnings() {
            eprintln!("warning: {}", Printable(warning));
        }
        Ok(dataset)
    }
}

/// Runs a command line, the program's name first, and returns its exit code.
/// `python` is the interpreter that runs the benchmarks.
pub fn run(arguments: impl IntoIterator<Item = OsString>, python: &OsStr) -> u8 {
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(usage) => return usage.print().map_or(FAILED, |()| usage.exit_code() as u8),
    };
    execute(command, python).unwrap_or_else(|error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if kind != Some(io::ErrorKind::BrokenPipe) {
            eprintln!("error: {}", Printable(&format!("{error:#}")));
        }
        FAILED
    })
}

fn execute(command: Command, python: &OsStr) -> Result<u8> {
    match command {
        Command::Info(source) => print(&info::describe(&source.open()?), source.json)?,
        Command::Show { source, sheet } => print(&sheet.draw(&source.open()?)?, source.json)?,
        Command::Check(source) => {
            let report = check::check(&source.open()?)?;
            print(&report, source.json)?;
            if !report.bad.is_empty() {
                return Ok(FOUND_BAD_SAMPLES);
            }
        }
        Command::Bench { arguments } => {
            let mut bench = std::process::Command::new(python);
            let status = bench.args(["-m", "forebay.bench"]).args(arguments).status();
            let status = status.with_context(|| format!("cannot run {}", python.display()))?;
            return Ok(status.code().map_or(FAILED, |code| code as u8));
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "forebay", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(0)
}
