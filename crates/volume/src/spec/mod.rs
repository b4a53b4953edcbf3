//! The `volumes:` list of a job's config, and what it becomes on each platform.

mod entry;
#[cfg(any(test, feature = "fuzz"))]
pub mod exercise;
mod platforms;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

pub(crate) use entry::{DRIVER, Entry, Kind};
use yaml::Step::{Key, Named};
use yaml::{Body, Document, Step};

const LARGEST_CONFIG: u64 = 4 << 20;

/// Reads the text for [`render`], and refuses an outsize one without reading all of it.
pub fn read_config(input: impl Read) -> io::Result<String> {
    let mut input = input.take(LARGEST_CONFIG + 1);
    let text = io::read_to_string(&mut input);
    if input.limit() == 0 {
        return Err(io::Error::other(format!("a config may have at most {LARGEST_CONFIG} bytes")));
    }
    text
}

/// Each is compared with all the mounts that a pod has already.
const MOST_ENTRIES: usize = 1000;
const POD: [Step; 3] = [Key("environment"), Key("pod_spec"), Key("spec")];
const CONTAINER: [Step; 3] =
    [Key("containers"), Named("determined-container"), Key("volumeMounts")];

/// Where a job runs.
pub enum Platform {
    /// `docker run`.
    Docker,
    /// Determined's agents, whose hosts keep named volumes below this folder.
    Determined(String),
    /// Determined on Kubernetes, with the image of a bucket's sidecar.
    Kubernetes(Option<String>),
}

/// What a platform takes.
pub struct Rendered {
    /// The config, or for Docker the arguments as a shell takes them.
    pub text: String,
    /// For Docker, the arguments one by one.
    pub arguments: Vec<String>,
    /// The names that the hosts' shared config must have.
    pub shared_volumes: Vec<String>,
}

fn parse(text: &str) -> Result<Document, String> {
    Document::parse(text.trim_start_matches('\u{feff}').into())
}

fn entries(document: &Document, list: &str) -> Result<Vec<Entry>, String> {
    match document.root.get(list).map(|it| (&it.body, it.line)) {
        None | Some((Body::Null, _)) => Ok(Vec::new()),
        Some((Body::List(items), line)) if items.len() > MOST_ENTRIES => {
            Err(format!("line {line}: {list} has more than {MOST_ENTRIES} entries"))
        }
        Some((Body::List(items), _)) => {
            items.iter().enumerate().map(|(at, it)| Entry::parse(it, list, at)).collect()
        }
        Some((_, line)) => {
            Err(format!("line {line}: {list} must be a list, each entry after a dash"))
        }
    }
}

/// The volumes of the hosts' shared config, by name.
pub(crate) fn shared_volumes(text: &str) -> Result<HashMap<String, Entry>, String> {
    let (document, mut named) = (parse(text)?, HashMap::<_, Entry>::new());
    document.root.get("volumes").ok_or("it has no list of volumes")?;
    for entry in entries(&document, "volumes")? {
        let name = entry.source.clone().filter(|_| entry.kind != Kind::Bind);
        let name = name.ok_or_else(|| entry.error("it must be a volume or a tmpfs with a name"))?;
        if let Some(first) = named.insert(name, entry.clone()) {
            return Err(entry.error(&format!("{} has that name too", first.label)));
        }
    }
    Ok(named)
}

fn check_targets<'a>(all: impl Iterator<Item = &'a Entry>) -> Result<(), String> {
    let mut taken = HashMap::new();
    for entry in all {
        let (target, mut place) = (entry.target.as_deref().unwrap_or_default(), PathBuf::new());
        for part in Path::new(target).components() {
            if part == Component::ParentDir {
                place.pop();
            } else {
                place.push(part);
            }
        }
        // Determined takes a bind's relative path from the working directory.
        if place.parent().is_none() || place.is_relative() && entry.label.starts_with("volumes") {
            return Err(entry.error("its target must be an absolute path other than /"));
        } else if let Some(first) = taken.insert(place, &entry.label) {
            return Err(entry.error(&format!("{first} has the target {target} too")));
        }
    }
    Ok(())
}

/// Turns the volumes of a config into what a platform takes, and leaves the rest as it was typed.
pub fn render(text: &str, platform: &Platform) -> Result<Rendered, String> {
    let mut document = parse(text)?;
    let (binds, volumes) = (entries(&document, "bind_mounts")?, entries(&document, "volumes")?);
    check_targets(binds.iter().chain(&volumes))?;
    let mut shared_volumes = Vec::new();
    match platform {
        Platform::Docker => {
            let mounts: Vec<_> =
                binds.iter().chain(&volumes).map(platforms::docker).collect::<Result<_, _>>()?;
            let arguments: Vec<_> =
                mounts.into_iter().flat_map(|it| ["--mount".into(), it]).collect();
            let text = shlex::try_join(arguments.iter().map(|it| &**it))
                .map_err(|it| it.to_string())?
                + "\n";
            return Ok(Rendered { text, arguments, shared_volumes });
        }
        Platform::Determined(host_root) => {
            let mounts = volumes
                .iter()
                .map(|it| platforms::determined(it, host_root))
                .collect::<Result<_, _>>()?;
            document = document.add(&[Key("bind_mounts")], mounts)?;
            shared_volumes.extend(
                volumes.into_iter().filter(|it| it.kind != Kind::Bind).filter_map(|it| it.source),
            );
        }
        Platform::Kubernetes(image) => {
            let (mut in_pod, mut mounts, mut sidecars) = (Vec::new(), Vec::new(), Vec::new());
            let (list, mounts_path) =
                ([&POD[..], &[Key("volumes")]].concat(), [POD, CONTAINER].concat());
            let own = document.root.items_at(&list);
            let taken: HashSet<_> = own.iter().filter_map(|it| it.get("name")?.text()).collect();
            let is_free = |name: &String| !taken.contains(&**name);
            let names = (0..).map(|number| format!("forebay-{number}")).filter(is_free);
            for (entry, name) in volumes.iter().zip(names) {
                let is_same = |it: &&yaml::Node| {
                    it.get("mountPath").and_then(yaml::Node::text) == entry.target.as_deref()
                };
                if let Some(same) = document.root.items_at(&mounts_path).iter().find(is_same) {
                    return Err(entry.error(&format!("line {} has that target too", same.line)));
                }
                let parts = platforms::kubernetes(entry, &name, image.as_deref())?;
                in_pod.push(parts.volume);
                mounts.push(parts.mount);
                sidecars.extend(parts.sidecar);
            }
            document = document.add(&list, in_pod)?.add(&mounts_path, mounts)?;
            document = document.add(&[&POD[..], &[Key("initContainers")]].concat(), sidecars)?;
        }
    }
    // A config may have had nothing else.
    let is_all = matches!(&document.root.body, Body::Map(pairs) if pairs.len() == 1)
        && document.root.get("volumes").is_some();
    let text = if is_all { "{}\n".into() } else { document.remove("volumes")?.text };
    Ok(Rendered { text, arguments: Vec::new(), shared_volumes })
}
