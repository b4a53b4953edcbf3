//! Docker's volume plugin protocol, which Podman speaks too.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use forebay_tiers::{Class, System, lock, write_durably};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tiny_http::{Header, Request, Response};

use super::ServeOptions;
use crate::{At, Error, MountOptions, Result, mount_point};

const VERSION: u32 = 1;
const LARGEST_REQUEST: u64 = 1 << 20;

pub(super) struct Plugin {
    options: Arc<ServeOptions>,
    state: Mutex<State>,
    /// One call at a time changes a volume, and a slow one holds up no other volume.
    turns: Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

#[derive(Clone, Deserialize, Serialize)]
struct State {
    version: u32,
    /// Mounts do not outlast a boot.
    boot: String,
    volumes: BTreeMap<String, Volume>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Volume {
    options: BTreeMap<String, String>,
    /// The ids of the mounts that Docker has asked for.
    users: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Call {
    name: String,
    #[serde(rename = "ID")]
    id: String,
    opts: Option<BTreeMap<String, String>>,
}

/// A volume's name is any text, so it never becomes part of a path.
fn folder_name(name: &str) -> String {
    format!("{:032x}", twox_hash::XxHash3_128::oneshot(name.as_bytes()))
}

impl Plugin {
    pub fn open(options: Arc<ServeOptions>) -> Result<Self> {
        let path = options.state.join("volumes.json");
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let mut state = match std::fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                State { version: VERSION, boot: boot.clone(), volumes: BTreeMap::new() }
            }
            text => serde_json::from_slice(&text.at("read", &path)?).at("read", &path)?,
        };
        if state.version > VERSION {
            return Err(Error(format!(
                "{} has version {}; a newer Forebay reads it",
                path.display(),
                state.version
            )));
        } else if std::mem::replace(&mut state.boot, boot) != state.boot {
            state.volumes.values_mut().for_each(|volume| volume.users.clear());
        }
        Ok(Self { options, state: Mutex::new(state), turns: Mutex::default() })
    }

    pub fn answer(&self, mut request: Request) {
        let mut body = Vec::new();
        let _ = request.as_reader().take(LARGEST_REQUEST).read_to_end(&mut body);
        let call = match body.trim_ascii() {
            b"" | b"null" => Ok(Call::default()),
            body => {
                serde_json::from_slice(body).map_err(|_| Error("the request is malformed".into()))
            }
        };
        let (status, reply) = match call.and_then(|call| self.serve(request.url(), call)) {
            Ok(reply) => (200, reply),
            Err(Error(message)) => (500, json!({"Err": message})),
        };
        let kind = Header::from_bytes("Content-Type", "application/vnd.docker.plugins.v1.2+json");
        let reply = Response::from_string(reply.to_string()).with_status_code(status);
        let _ = request.respond(reply.with_header(kind.expect("it is ASCII")));
    }

    fn serve(&self, method: &str, Call { name, id, opts }: Call) -> Result<Value> {
        let describe = |name: &str, volume: &Volume| {
            let mount_point =
                if volume.users.is_empty() { PathBuf::new() } else { self.folder(name) };
            json!({"Name": name, "Mountpoint": mount_point, "Status": {"url": volume.options.get("url")}})
        };
        match method {
            "/Plugin.Activate" => return Ok(json!({"Implements": ["VolumeDriver"]})),
            "/VolumeDriver.Capabilities" => return Ok(json!({"Capabilities": {"Scope": "local"}})),
            "/VolumeDriver.Get" => {
                return Ok(json!({"Volume": describe(&name, &self.volume(&name)?)}));
            }
            "/VolumeDriver.Path" => {
                return Ok(
                    json!({"Mountpoint": describe(&name, &self.volume(&name)?)["Mountpoint"]}),
                );
            }
            "/VolumeDriver.List" => {
                let all: Vec<_> =
                    lock(&self.state).volumes.iter().map(|(name, it)| describe(name, it)).collect();
                return Ok(json!({"Volumes": all}));
            }
            _ => {}
        }
        let turn = lock(&self.turns).entry(name.clone()).or_default().clone();
        let _turn = lock(&turn);
        match method {
            "/VolumeDriver.Create" => self.create(&name, opts.unwrap_or_default())?,
            "/VolumeDriver.Mount" => {
                return self.mount(&name, id).map(|it| json!({"Mountpoint": it}));
            }
            "/VolumeDriver.Unmount" => {
                let mut volume = self.volume(&name)?;
                volume.users.remove(&id);
                self.set(&name, Some(volume))?;
            }
            // Docker has seen to it that no container uses it.
            "/VolumeDriver.Remove" => self.set(&name, None)?,
            _ => return Err(Error(format!("there is no method {method}"))),
        }
        Ok(json!({}))
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.options.run.join(folder_name(name))
    }

    fn volume(&self, name: &str) -> Result<Volume> {
        lock(&self.state)
            .volumes
            .get(name)
            .cloned()
            .ok_or_else(|| Error(format!("no such volume: {name}")))
    }

    fn create(&self, name: &str, options: BTreeMap<String, String>) -> Result<()> {
        match self.volume(name) {
            Ok(known) if options.is_empty() || known.options == options => Ok(()),
            Ok(known) => Err(Error(format!(
                "{name} exists with other options, {:?}; remove it first",
                known.options
            ))),
            Err(_) => {
                let url = MountOptions::parse(&options).map_err(Error)?.url;
                if !forebay_store::is_url(&url) && !url.starts_with('/') {
                    return Err(Error(format!(
                        "url must be a URL or an absolute path, not {url:?}"
                    )));
                }
                self.set(name, Some(Volume { options, users: BTreeSet::new() }))
            }
        }
    }

    fn mount(&self, name: &str, id: String) -> Result<PathBuf> {
        let (mut volume, folder) = (self.volume(name)?, self.folder(name));
        let mounted = self.options.mount(&volume.options, &folder, &folder_name(name));
        volume.users.extend(mounted.is_ok().then_some(id));
        self.set(name, Some(volume)).and(mounted).map(|()| folder)
    }

    /// Unmounts a volume that has no users. Its process then uploads what is left, and ends.
    fn set(&self, name: &str, volume: Option<Volume>) -> Result<()> {
        if volume.as_ref().is_none_or(|it| it.users.is_empty()) {
            mount_point::remove(&self.folder(name));
        }
        let (mut state, path) = (lock(&self.state), self.options.state.join("volumes.json"));
        let mut changed = state.clone();
        match volume {
            Some(volume) => drop(changed.volumes.insert(name.into(), volume)),
            None => {
                changed.volumes.remove(name);
                let _ = std::fs::remove_file(self.folder(name).with_extension("log"));
            }
        }
        let text = serde_json::to_vec_pretty(&changed).expect("every key is text");
        write_durably(&System(Class::Metadata), &path, &text)
            .at("write", &path)
            .map(|()| *state = changed)
    }
}
