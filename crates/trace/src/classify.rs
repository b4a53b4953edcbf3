//! Gives each file its class: by the user's rules, by well-known names, or by what happened to it.

use std::str::FromStr;

use globset::{Glob, GlobBuilder, GlobSet, GlobSetBuilder};

use crate::Class::{self, *};
use crate::{End, File, Medium};

/// A file that dies younger than this, in seconds, was only a step on the way.
const BRIEF: f64 = 60.0;
const SMALL: u64 = 1 << 20;

/// Folders that decide for all they hold, even for what dies young. The first match counts.
const FOLDERS: &[(Class, &str)] = &[
    (Cache, "forebay-cache-[0-9]*"),
    (Checkpoint, "forebay-checkpoint-[0-9]*"),
    (Metadata, "forebay-metadata-[0-9]*"),
    (Scratch, "forebay-scratch-[0-9]*"),
    (Checkpoint, "{_forebay,step-[0-9]*,checkpoint[-_][0-9]*,global_step[0-9]*}"),
];
/// Names that decide in the same way.
const NAMES: &[(Class, &str)] = &[
    (Metadata, "{*.lock,*.pid,*-journal,*-wal,*.sqlite,*.sqlite3,*.db,latest}"),
    (Log, "{*.log,*.log.[0-9]*,*.out,*.err,events.out.tfevents.*,*.wandb}"),
    (Checkpoint, "{*.ckpt,*.distcp}"),
];
/// Folders of which only what stays is a cache.
const CACHES: &str = "{.cache,cache,hf_cache,huggingface,__pycache__,torchinductor*,.triton,\
                      triton,torch_extensions,computecache,models--*,datasets--*}";
const WEIGHTS: &str = "{*.pt,*.pt2,*.pth,*.pt.tar,*.pth.tar,*.safetensors,*.onnx,*.gguf,*.keras,\
                       pytorch_model*.bin,*.data-?????-of-*}";
const SAMPLES: &str = "*.{jpg,jpeg,png,webp,wav,flac,mp4,tar,tgz,zip,arrow,parquet,npy,npz,tfrecord,beton,idx,csv,tsv,jsonl}";

/// `CLASS=PATTERN`: files whose path ends in a match of the pattern are of that class.
#[derive(Clone, Debug)]
pub struct Rule(Class, Glob);

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, pattern) = text.split_once('=').ok_or("it must be CLASS=PATTERN")?;
        let class = Class::ALL.into_iter().find(|it| it.to_string() == name.trim().to_lowercase());
        let classes = || Class::ALL.map(|it| it.to_string()).join(", ");
        let class = class.ok_or_else(|| format!("{name:?} is none of {}", classes()))?;
        let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
        let above = if pattern.starts_with('/') { "" } else { "**/" };
        Glob::new(pattern).map_err(|error| error.to_string())?;
        // A folder stands for all that it holds.
        let glob = GlobBuilder::new(&format!("{{{above}{pattern},{above}{pattern}/**}}"))
            .literal_separator(true)
            .build();
        Ok(Self(class, glob.map_err(|error| error.to_string())?))
    }
}

struct Rules(Vec<Class>, GlobSet);

impl Rules {
    fn new(rules: impl IntoIterator<Item = Rule>) -> Self {
        let (mut classes, mut set) = (Vec::new(), GlobSetBuilder::new());
        for Rule(class, glob) in rules {
            classes.push(class);
            set.add(glob);
        }
        Self(classes, set.build().expect("each pattern was checked"))
    }

    fn built_in(folders: &[(Class, &str)], names: &[(Class, &str)]) -> Self {
        let folders = folders.iter().map(|(class, name)| (class, format!("**/{name}/**")));
        let names = names.iter().map(|(class, name)| (class, format!("**/{name}")));
        Self::new(folders.chain(names).map(|(&class, pattern)| {
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
            Rule(class, glob.expect("the pattern is valid"))
        }))
    }

    fn find(&self, path: &str) -> Option<Class> {
        self.1.matches(path).first().map(|&rule| self.0[rule])
    }
}

/// The user's rules, and the built-in ones behind them.
pub struct Classifier {
    own: Rules,
    certain: Rules,
    likely: Rules,
}

impl Classifier {
    /// The first rule that matches counts.
    pub fn new(rules: Vec<Rule>) -> Self {
        Self {
            own: Rules::new(rules),
            certain: Rules::built_in(FOLDERS, NAMES),
            likely: Rules::built_in(
                &[(Cache, CACHES)],
                &[(Checkpoint, WEIGHTS), (Dataset, SAMPLES)],
            ),
        }
    }

    /// A class that a stored trace has given yields only to the user's rules.
    pub(crate) fn classify(&self, file: &mut File) -> Class {
        let class = self.own.find(&file.path).or(file.class).unwrap_or_else(|| self.guess(file));
        *file.class.insert(class)
    }

    fn guess(&self, file: &File) -> Class {
        let path = file.path.to_ascii_lowercase();
        let was_never_named = file.unlinked == Some(file.born);
        if was_never_named {
            return Scratch;
        }
        if let Some(class) = self.certain.find(&path) {
            return class;
        }
        let is_small = file.size < SMALL;
        let is_synced = file.syncs > 0 || file.synchronous;
        let is_replaced = file.end == Some(End::Overwritten);
        let is_brief = file.lifetime().is_some_and(|it| it < BRIEF);
        let is_kept_safe = is_synced || is_replaced;
        match self.likely.find(&path) {
            _ if file.medium == Medium::Memory => Scratch,
            Some(Checkpoint) => Checkpoint,
            _ if is_brief && !is_kept_safe => Scratch,
            Some(Dataset) | None if file.appended => Log,
            Some(class) => class,
            None if is_small => Metadata,
            None if file.died.is_some() => Checkpoint,
            None if file.syncs > 1 || file.synchronous => Metadata,
            None => Dataset,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(path: &str, size: u64, died: Option<f64>) -> File {
        File { path: path.into(), size, died, ..File::default() }
    }

    #[test]
    fn names_and_behaviour_decide() {
        let (large, replaced) = (50 << 20, Some(End::Overwritten));
        let cases = [
            (file("/d/train/cat/1.JPEG", 9, None), Dataset),
            (file("/d/blob", large, None), Dataset),
            (file("/home/a/.cache/huggingface/x.arrow", large, None), Cache),
            (file("/home/a/.cache/huggingface/tmp1", large, Some(1.0)), Scratch),
            (file("/out/checkpoint-20/config.json", 9, Some(1.0)), Checkpoint),
            (file("/out/epoch3.pt", large, Some(1.0)), Checkpoint),
            (file("/out/last.pth.tar", large, None), Checkpoint),
            (file("/out/state", large, Some(600.0)), Checkpoint),
            (File { end: replaced, ..file("/out/state", large, Some(1.0)) }, Checkpoint),
            (File { end: replaced, ..file("/out/state", 9, Some(1.0)) }, Metadata),
            (File { syncs: 40, ..file("/out/records", large, None) }, Metadata),
            (file("/out/a.lock", 0, Some(0.1)), Metadata),
            (File { appended: true, ..file("/out/metrics", 9, None) }, Log),
            (file("/out/events.out.tfevents.1.host", 9, None), Log),
            (file("/out/part", large, Some(1.0)), Scratch),
            (File { medium: Medium::Memory, ..file("/dev/shm/x.pt", 9, None) }, Scratch),
            (File { unlinked: Some(0.0), ..file("/out/#12", large, Some(900.0)) }, Scratch),
        ];
        let classifier = Classifier::new(Vec::new());
        for (mut file, class) in cases {
            assert_eq!(classifier.classify(&mut file), class, "{file:?}");
        }
    }

    #[test]
    fn a_rule_matches_the_end_of_a_path_or_a_folder() {
        let rules =
            ["log=*.{pt,x}", "cache=./out/big/", "scratch=/a"].map(|it| it.parse().unwrap());
        let classifier = Classifier::new(rules.into());
        let class = |path| classifier.classify(&mut file(path, 9, None));
        let paths = ["/out/big/a.pt", "/b/out/big/c/d.png", "/a/b", "/b/a/c", "/b/about/big/c"];
        assert_eq!(paths.map(class), [Log, Cache, Scratch, Metadata, Metadata]);
    }
}
