//! The `forebay` command, for both the standalone binary and the Python package.

mod cache;
mod check;
mod checkpoint;
mod info;
mod pack;
mod place;
mod report;
mod show;
mod source;
#[cfg(target_os = "linux")]
mod trace;
#[cfg(target_os = "linux")]
mod volume;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use report::{print, print_error};
use source::Source;

const SUCCEEDED: u8 = 0;
/// The command has done its work, and found that something is amiss.
const INCOMPLETE: u8 = 1;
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
    /// Write a dataset in the layout that loads fastest; lossless unless asked
    Pack {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        pack: pack::Pack,
    },
    /// Look after the node cache
    #[command(subcommand)]
    Cache(cache::CacheCommand),
    /// Inspect, check and convert checkpoints
    #[command(subcommand)]
    Checkpoint(checkpoint::CheckpointCommand),
    /// Mount a store as a folder, in the foreground
    #[cfg(target_os = "linux")]
    Mount(volume::Mount),
    /// Serve volumes to Docker and to hosts, and render volume specs
    #[cfg(target_os = "linux")]
    #[command(subcommand)]
    Volume(volume::VolumeCommand),
    /// Run a command, and show which files it writes, how large they are and how long they live
    #[cfg(target_os = "linux")]
    Trace(trace::Trace),
    /// Say on which device each class of a trace's files belongs; exits with 1 if one is overloaded
    Place(place::Place),
    /// Time Forebay beside its peers (needs the Python package)
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs a command line, the program's name first, and returns its exit code.
/// `python` is the interpreter that it runs in, if it does.
pub fn run(arguments: impl IntoIterator<Item = OsString>, python: Option<&OsStr>) -> u8 {
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(usage) => return usage.print().map_or(FAILED, |()| usage.exit_code() as u8),
    };
    execute(command, python).inspect_err(print_error).unwrap_or(FAILED)
}

fn execute(command: Command, python: Option<&OsStr>) -> Result<u8> {
    match command {
        Command::Info(source) => print(&info::describe(&source.open()?)?, source.json)?,
        Command::Show { source, sheet } => print(&sheet.draw(&source.open()?)?, source.json)?,
        Command::Check(source) => {
            let report = check::check(&source.open()?)?;
            print(&report, source.json)?;
            if !report.bad.is_empty() {
                return Ok(INCOMPLETE);
            }
        }
        Command::Pack { source, pack } => {
            print(&pack.write(&source.open()?)?, source.json)?;
        }
        Command::Cache(command) => return command.run(),
        Command::Checkpoint(command) => return command.run(),
        #[cfg(target_os = "linux")]
        Command::Mount(mount) => mount.run()?,
        #[cfg(target_os = "linux")]
        Command::Volume(command) => command.run(match python {
            Some(python) => vec![python.into(), "-P".into(), "-m".into(), "forebay".into()],
            None => vec![std::env::current_exe()?.into()],
        })?,
        #[cfg(target_os = "linux")]
        Command::Trace(trace) => return trace.run(),
        Command::Place(place) => return place.run(),
        Command::Bench { arguments } => {
            let python = python.unwrap_or("python3".as_ref());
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
    Ok(SUCCEEDED)
}
