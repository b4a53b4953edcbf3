//! `forebay checkpoint`.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use forebay_checkpoint::{Candidate, Error, Export, Launcher, Layout, Run, Save};
use forebay_store::{Stop, Stores};
use forebay_tiers::{Class, Config};
use indicatif::DecimalBytes;
use serde::Serialize;

use crate::report::{Printable, print, progress_bar};
use crate::{INCOMPLETE, SUCCEEDED};

#[derive(clap::Subcommand)]
pub(crate) enum CheckpointCommand {
    /// List the committed checkpoints, the last one saved first
    List(Choice),
    /// Read every byte and check it; exits with 1 if any checkpoint is damaged
    Verify(Choice),
    /// Write the tensors of the last checkpoint, or of a torch.save file, as safetensors
    Export {
        #[command(flatten)]
        choice: Choice,
        /// The file to write, a path or a URL
        output: String,
        /// Take only what lies below this key, such as "model"
        #[arg(long)]
        key: Option<String>,
        /// Replace the file if there is one
        #[arg(long)]
        force: bool,
    },
    /// Serve a trainer's memory tier; the trainer starts this itself
    #[command(hide = true)]
    Persist { folder: PathBuf },
}

#[derive(clap::Args)]
pub(crate) struct Choice {
    /// Where the checkpoints are saved
    url: String,
    /// Only this step, or this tag
    #[arg(long, visible_alias = "tag")]
    step: Option<String>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    checkpoints: Vec<Row>,
    damaged: Vec<String>,
    #[serde(skip)]
    is_verified: bool,
}

#[derive(Serialize)]
struct Row {
    tag: String,
    step: Option<u64>,
    saved: String,
    save_id: String,
    ranks: usize,
    files: Vec<String>,
    bytes: u64,
    metric: Option<f64>,
}

#[derive(Serialize)]
struct Exported {
    path: String,
    tensors: usize,
    bytes: u64,
}

/// The chosen saves, each with its run, and what is known to be damaged.
struct Found {
    saves: Vec<(Run, Candidate)>,
    damaged: Vec<String>,
}

impl CheckpointCommand {
    pub fn run(self) -> Result<u8> {
        let (choice, is_verified) = match self {
            Self::Persist { folder } => {
                return Ok(forebay_checkpoint::persist(&folder).map(|()| SUCCEEDED)?);
            }
            Self::Export { choice, output, key, force } => {
                return print(&choice.export(&output, key, force)?, choice.json)
                    .map(|()| SUCCEEDED);
            }
            Self::List(choice) => (choice, false),
            Self::Verify(choice) => (choice, true),
        };
        let Found { saves, mut damaged } = choice.find(is_verified)?;
        if is_verified {
            damaged.extend(verify(&saves)?);
        }
        let checkpoints = saves.iter().map(|(_, it)| Row::of(&it.save)).collect();
        let code = if damaged.is_empty() { SUCCEEDED } else { INCOMPLETE };
        print(&Report { checkpoints, damaged, is_verified }, choice.json).map(|()| code)
    }
}

impl Choice {
    fn open(&self, layout: Layout) -> Result<Run> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Run::open(&self.url, layout, Config::load()?, Launcher::default(), threads)?)
    }

    fn find(&self, needs_one: bool) -> Result<Found> {
        let is_chosen = |tag: &String| self.step.as_ref().is_none_or(|it| it == tag);
        let mut found = Found { saves: Vec::new(), damaged: Vec::new() };
        for layout in [Layout::Steps, Layout::Plain] {
            let run = self.open(layout)?;
            let (saves, damaged) = run.candidates(Vec::new(), &Stop::default())?;
            let saves = saves.into_iter().filter(|it| is_chosen(&it.save.tag));
            found.saves.extend(saves.map(|it| (run.clone(), it)));
            found.damaged.extend(damaged.into_iter().filter(|it| is_chosen(&it.0)).map(|it| it.1));
        }
        if found.saves.is_empty() && found.damaged.is_empty() && (needs_one || self.step.is_some())
        {
            let which = self.step.as_ref().map(|it| format!(" {it}")).unwrap_or_default();
            bail!("{} holds no committed checkpoint{which}", self.open(Layout::Steps)?.url);
        }
        Ok(found)
    }

    fn export(&self, output: &str, key: Option<String>, force: bool) -> Result<Exported> {
        let (stop, mut export) = (&Stop::default(), Export::default());
        let output = Stores::new(Config::load()?).locate(output.as_ref())?;
        if !force && output.stat(stop)?.is_some() {
            bail!("{output} exists; --force replaces it");
        }
        if let Some(file) = self.open(Layout::Steps)?.single_file("", stop)? {
            export.add(file, false, stop)?;
        } else {
            let Found { saves, damaged } = self.find(true)?;
            let (run, candidate) = match (saves.first(), damaged.first()) {
                (Some(newest), None) => newest,
                (_, damage) => bail!("{}; name another with --step", damage.map_or("", |it| it)),
            };
            let save = &candidate.save;
            let is_sharded = save.notes.contains_key("sharded");
            let mut names: Vec<_> = save.files().map(|it| it.name.clone()).collect();
            if is_sharded {
                names.retain(|name| !name.ends_with(".metadata.pt"));
            } else if !save.is_published && names.iter().any(|it| it == "rank-0.pt") {
                names = vec!["rank-0.pt".into()];
            } else if names.len() != 1 {
                bail!("{} has the files {names:?}; name one of them in the URL", save.tag);
            }
            for name in names {
                export.add(run.read(candidate, &name, stop)?, is_sharded, stop)?;
            }
        }
        key.map_or(Ok(()), |key| export.select(&key))?;
        let file = export.render(stop)?;
        let exported = Exported {
            path: output.to_string(),
            tensors: export.count(),
            bytes: file.len() as u64,
        };
        Ok(output.write(file, Class::Checkpoint, stop).map(|()| exported)?)
    }
}

fn verify(saves: &[(Run, Candidate)]) -> Result<Vec<String>> {
    let files = || saves.iter().flat_map(|it| it.1.save.files().map(move |file| (it, file)));
    let (progress, mut damaged) = (progress_bar(files().count()), Vec::new());
    for ((run, candidate), file) in progress.wrap_iter(files()) {
        match run.verify(candidate, file, &Stop::default()) {
            Err(Error::Damaged(cause)) => damaged.push(cause),
            outcome => outcome.map_err(|error| anyhow!(error))?,
        }
    }
    Ok(damaged)
}

impl Row {
    fn of(save: &Save) -> Self {
        Self {
            tag: save.tag.clone(),
            step: save.tag.parse().ok(),
            saved: jiff::Timestamp::from_second(save.time as i64).unwrap_or_default().to_string(),
            save_id: save.id.to_string(),
            ranks: save.ranks,
            files: save.files().map(|file| file.name.clone()).collect(),
            bytes: save.files().map(|file| file.size).sum(),
            metric: save.metric,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let tags: Vec<_> =
            self.checkpoints.iter().map(|it| Printable(&it.tag).to_string()).collect();
        let width = tags.iter().map(|tag| tag.chars().count()).fold(4, usize::max);
        match tags.len() {
            0 => writeln!(f, "no committed checkpoint")?,
            _ => writeln!(f, "{:width$}  {:20}  ranks  {:>10}  metric", "step", "saved", "size")?,
        }
        for (tag, Row { saved, ranks, bytes, metric, .. }) in tags.iter().zip(&self.checkpoints) {
            let size = DecimalBytes(*bytes).to_string();
            let metric = metric.map(|it| format!("  {it}")).unwrap_or_default();
            writeln!(f, "{tag:width$}  {saved}  {ranks:5}  {size:>10}{metric}")?;
        }
        self.damaged.iter().try_for_each(|cause| writeln!(f, "{}", Printable(cause)))?;
        if self.is_verified && self.damaged.is_empty() {
            writeln!(f, "every byte is as it was saved")?;
        }
        Ok(())
    }
}

impl fmt::Display for Exported {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { path, tensors, bytes } = self;
        writeln!(f, "wrote {tensors} tensors, {}, to {}", DecimalBytes(*bytes), Printable(path))
    }
}
