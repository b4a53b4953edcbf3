//! One entry of `volumes:` or `bind_mounts:`, from fields or from a Docker `--mount` string.

use std::collections::BTreeMap;

use super::yaml::{Body, Node};
use crate::MountOptions;
use crate::options::{octal, truth, without_secret};

pub(crate) const DRIVER: &str = "forebay";
const KEYS: &str =
    "type, source, target, read_only, driver, options, nocopy, size, mode, propagation";
const BIND_KEYS: [&str; 4] = ["host_path", "container_path", "read_only", "propagation"];
const PROPAGATIONS: [&str; 6] = ["private", "rprivate", "shared", "rshared", "slave", "rslave"];
/// Passed on to Docker, and refused elsewhere.
const DOCKER_KEYS: [&str; 5] =
    ["volume-label", "volume-subpath", "bind-recursive", "bind-nonrecursive", "consistency"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Kind {
    Bind,
    #[default]
    Volume,
    Tmpfs,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Entry {
    /// How messages point at it.
    pub label: String,
    pub kind: Kind,
    pub source: Option<String>,
    pub target: Option<String>,
    pub is_read_only: bool,
    pub driver: Option<String>,
    pub options: BTreeMap<String, String>,
    pub no_copy: bool,
    pub size: Option<u64>,
    pub mode: Option<u16>,
    pub propagation: Option<String>,
    pub for_docker: Vec<(String, String)>,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bind => "bind",
            Self::Volume => "volume",
            Self::Tmpfs => "tmpfs",
        }
    }
}

impl Entry {
    /// `list` is the key that it stands under.
    pub(super) fn parse(node: &Node, list: &str, number: usize) -> Result<Self, String> {
        let mut this =
            Self { label: format!("{list}[{number}] (line {})", node.line), ..Self::default() };
        let outcome =
            fields(node, list).and_then(|fields| this.fill(fields)).and_then(|()| this.check());
        outcome.map_err(|cause| this.error(&cause)).map(|()| this)
    }

    pub fn error(&self, cause: &str) -> String {
        format!("{}: {cause}", self.label)
    }

    pub fn driver(&self) -> &str {
        self.driver.as_deref().unwrap_or("local")
    }

    fn fill(&mut self, fields: Vec<(String, String)>) -> Result<(), String> {
        let mut seen = Vec::new();
        for (typed, value) in fields {
            if value.contains(|it: char| it.is_control() || ['\u{2028}', '\u{2029}'].contains(&it))
            {
                return Err(format!("{typed} holds a control character"));
            }
            let lower = typed.to_lowercase().replace('_', "-");
            let key = match &*lower {
                "src" | "name" | "host-path" => "source",
                "dst" | "destination" | "container-path" => "target",
                "ro" | "readonly" => "read-only",
                "volume-driver" | "volume-nocopy" | "tmpfs-size" | "tmpfs-mode"
                | "bind-propagation" => lower.split_once('-').unwrap_or_default().1,
                key => key,
            };
            if !key.starts_with("volume-") && seen.contains(&key.to_string()) {
                return Err(format!("{key} is given twice"));
            }
            seen.push(key.to_string());
            self.set(key, &typed, value)?;
        }
        Ok(())
    }

    fn set(&mut self, key: &str, typed: &str, value: String) -> Result<(), String> {
        let wrong = |kind: &str| format!("{typed} must be {kind}, not {value:?}");
        let flag = || truth(&value).ok_or_else(|| wrong("true or false"));
        match key {
            "type" => {
                let kind = [Kind::Bind, Kind::Volume, Kind::Tmpfs]
                    .into_iter()
                    .find(|it| value.eq_ignore_ascii_case(it.name()));
                self.kind = kind.ok_or_else(|| wrong("bind, volume or tmpfs"))?;
            }
            "source" => {
                self.source = Some(without_secret(typed, &value)?).filter(|it| !it.is_empty())
            }
            "target" => self.target = Some(value),
            "read-only" => self.is_read_only = flag()?,
            "driver" => self.driver = Some(value),
            "nocopy" => self.no_copy = flag()?,
            "size" => {
                self.size = Some(bytes(&value).ok_or_else(|| wrong("a size such as 64m or 2g"))?)
            }
            "mode" => {
                self.mode = Some(octal(&value, 0o7777).ok_or_else(|| wrong("an octal mode"))?)
            }
            "propagation" if PROPAGATIONS.contains(&&*value) => self.propagation = Some(value),
            "propagation" => return Err(wrong(&format!("one of {}", PROPAGATIONS.join(", ")))),
            "volume-opt" => {
                let (key, value) = value.split_once('=').unwrap_or((&value, ""));
                if self.options.insert(key.into(), without_secret(key, value)?).is_some() {
                    return Err(format!("the option {key} is given twice"));
                }
            }
            _ if DOCKER_KEYS.contains(&key) => {
                self.for_docker.push((key.into(), without_secret(key, &value)?))
            }
            _ => {
                return Err(format!(
                    "there is no key {typed:?}; the keys are {KEYS}. In a string, quote a field that \
                     holds a comma as a whole: \"volume-opt=o=addr=host,soft\""
                ));
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Result<(), String> {
        let misplaced = [
            ("driver", Kind::Volume, self.driver.is_some()),
            ("options", Kind::Volume, !self.options.is_empty()),
            ("nocopy", Kind::Volume, self.no_copy),
            ("size", Kind::Tmpfs, self.size.is_some()),
            ("mode", Kind::Tmpfs, self.mode.is_some()),
            ("propagation", Kind::Bind, self.propagation.is_some()),
        ];
        if let Some((key, kind, _)) = misplaced.iter().find(|it| it.2 && it.1 != self.kind) {
            return Err(format!("{key} is for type {}, not {}", kind.name(), self.kind.name()));
        }
        match (self.kind, &self.source) {
            (Kind::Bind, source) if !source.as_ref().is_some_and(|it| it.starts_with('/')) => {
                Err("a bind needs an absolute path as its source".into())
            }
            (Kind::Volume | Kind::Tmpfs, Some(name)) if !is_volume_name(name) => Err(format!(
                "{name:?} is no volume's name: two or more letters, digits, _, . and -. A path needs \
                 type bind, and a URL the driver {DRIVER} with the option url"
            )),
            _ if self.driver() == DRIVER => MountOptions::parse(&self.options).map(drop),
            _ => Ok(()),
        }
    }
}

/// Docker's rule.
fn is_volume_name(name: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_.-".contains(it);
    (2..=255).contains(&name.len())
        && name.starts_with(|it: char| it.is_ascii_alphanumeric())
        && name.chars().all(is_allowed)
}

/// As Docker reads a size: every unit is a power of 1024.
fn bytes(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let (number, unit) = text
        .split_at(text.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(text.len()));
    let unit = unit.trim_start().trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|it| *it == unit)?;
    Some((number.parse::<f64>().ok()? * 1024_f64.powi(power as i32)) as u64).filter(|&it| it > 0)
}

/// Keys and values, with each option as Docker's `volume-opt`.
fn fields(node: &Node, list: &str) -> Result<Vec<(String, String)>, String> {
    let text = |node: &Node| {
        node.text().map(String::from).ok_or(format!("line {} must hold one plain value", node.line))
    };
    let mut fields = Vec::new();
    match &node.body {
        Body::Text(line) if list == "volumes" => return mount_fields(line),
        Body::Map(pairs) => {
            for (key, value) in pairs {
                match (&*text(key)?, &value.body) {
                    (key, _) if list != "volumes" && !BIND_KEYS.contains(&key) => {
                        return Err(format!(
                            "there is no key {key:?}; the keys are {}",
                            BIND_KEYS.join(", ")
                        ));
                    }
                    (_, Body::Null) => {}
                    ("options" | "driver_opts", Body::Map(options)) => {
                        for (key, value) in options {
                            fields.push((
                                "volume-opt".into(),
                                format!("{}={}", text(key)?, text(value)?),
                            ));
                        }
                    }
                    (key, _) => fields.push((key.into(), text(value)?)),
                }
            }
        }
        _ => return Err("it must be fields, or under volumes a --mount string".into()),
    }
    fields.extend((list != "volumes").then(|| ("type".into(), "bind".into())));
    Ok(fields)
}

/// One CSV record, each field split at its first `=`.
pub(super) fn mount_fields(line: &str) -> Result<Vec<(String, String)>, String> {
    let line = line.trim();
    let line =
        line.strip_prefix("--mount").map_or(line, |rest| rest.trim_start_matches(['=', ' ']));
    let mut records =
        csv::ReaderBuilder::new().has_headers(false).from_reader(line.as_bytes()).into_records();
    let (Some(Ok(record)), None, 0) =
        (records.next(), records.next(), line.matches('"').count() % 2)
    else {
        return Err("it is not one line of fields whose quotes pair up".into());
    };
    let split = |field: &str| {
        let (key, value) = field.split_once('=').unwrap_or((field, ""));
        (key.trim().into(), value.into())
    };
    Ok(record.iter().filter(|it| !it.trim().is_empty()).map(split).collect())
}
