//! What each platform takes in place of an entry.

use serde_json::{Value, json};

use super::entry::{DRIVER, Entry, Kind};
use crate::options::arguments;

/// In the sidecar's own folder. The runtime could not restart a container whose volume is itself a
/// dead mount.
const FILES: &str = "files";

fn target(entry: &Entry) -> &str {
    entry.target.as_deref().unwrap_or_default()
}

/// The value of `--mount`.
pub(super) fn docker(entry: &Entry) -> Result<String, String> {
    if !target(entry).starts_with('/') {
        return Err(entry.error("Docker needs an absolute target"));
    }
    let optional = [
        ("source", entry.source.clone().filter(|_| entry.kind != Kind::Tmpfs)),
        ("target", entry.target.clone()),
        ("readonly", entry.is_read_only.then(|| "true".into())),
        ("volume-driver", entry.driver.clone()),
        // Or Docker would copy the image's files at the target into the bucket.
        ("volume-nocopy", (entry.no_copy || entry.driver() == DRIVER).then(|| "true".into())),
        ("tmpfs-size", entry.size.map(|it| it.to_string())),
        ("tmpfs-mode", entry.mode.map(|it| format!("{it:o}"))),
        ("bind-propagation", entry.propagation.clone()),
    ];
    let mut fields = vec![format!("type={}", entry.kind.name())];
    fields
        .extend(optional.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?))));
    fields.extend(entry.options.iter().map(|(key, value)| format!("volume-opt={key}={value}")));
    fields.extend(entry.for_docker.iter().map(|(key, value)| format!("{key}={value}")));
    let mut record = csv::Writer::from_writer(Vec::new());
    let written = record.write_record(fields).ok().and_then(|()| record.into_inner().ok());
    Ok(String::from_utf8_lossy(&written.expect("it is written to memory"))
        .trim_end_matches('\n')
        .into())
}

fn refuse_docker_keys(entry: &Entry, platform: &str) -> Result<(), String> {
    let refuse = |(key, _): &(String, _)| {
        Err(entry.error(&format!("{platform} has nothing like {key}; leave it out")))
    };
    entry.for_docker.first().map_or(Ok(()), refuse)
}

/// An entry of `bind_mounts`.
pub(super) fn determined(entry: &Entry, host_root: &str) -> Result<Value, String> {
    refuse_docker_keys(entry, "Determined")?;
    let refuse =
        |cause: &str| Err(entry.error(&format!("Determined has only bind mounts; {cause}")));
    let (host_path, propagation) = match (entry.kind, &entry.source) {
        (Kind::Bind, Some(path)) => {
            (path.clone(), entry.propagation.as_deref().unwrap_or("rprivate"))
        }
        (Kind::Tmpfs, None) => {
            return refuse(
                "use /dev/shm with resources.shm_size, or give the entry a name and put it into the \
                 hosts' shared config, where all jobs of a host share it",
            );
        }
        (_, None) => {
            return refuse("give the entry a source, its name in the hosts' shared config");
        }
        _ if ![DRIVER, "local"].contains(&entry.driver()) => {
            return refuse(&format!(
                "mount the {} volume on each host, and bind that path",
                entry.driver()
            ));
        }
        // So that a running container sees the volume when it is mounted again.
        (_, Some(name)) => (format!("{}/{name}", host_root.trim_end_matches('/')), "rslave"),
    };
    Ok(json!({
        "host_path": host_path,
        "container_path": target(entry),
        "read_only": entry.is_read_only,
        "propagation": propagation,
    }))
}

/// The parts of a pod's spec for one entry.
pub(super) struct InPod {
    pub volume: Value,
    pub mount: Value,
    pub sidecar: Option<Value>,
}

pub(super) fn kubernetes(entry: &Entry, name: &str, image: Option<&str>) -> Result<InPod, String> {
    refuse_docker_keys(entry, "Kubernetes")?;
    let refuse = |cause: &str| Err(entry.error(&format!("a pod cannot express {cause}")));
    let mut mount =
        json!({"name": name, "mountPath": target(entry), "readOnly": entry.is_read_only});
    let (mut sidecar, option) = (None, |key| entry.options.get(key).map_or("", |it| it));
    let (kind, source) = match (entry.kind, entry.driver(), &entry.source) {
        (Kind::Bind, _, path) => {
            mount["mountPropagation"] =
                match entry.propagation.as_deref().map(|it| it.trim_start_matches('r')) {
                    Some("slave") => "HostToContainer".into(),
                    Some("shared") => {
                        return refuse(
                            "shared propagation without a privileged container; use rslave",
                        );
                    }
                    _ => "None".into(),
                };
            ("hostPath", json!({"path": path}))
        }
        (Kind::Tmpfs, ..) if entry.mode.is_some_and(|it| it & 0o777 != 0o777) => {
            return refuse(
                "the mode of a tmpfs; leave it out, and chmod the folder when the job starts",
            );
        }
        (Kind::Tmpfs, ..) => match entry.size {
            Some(size) => ("emptyDir", json!({"medium": "Memory", "sizeLimit": size.to_string()})),
            None => ("emptyDir", json!({"medium": "Memory"})),
        },
        (_, DRIVER, _) => {
            let no_image = || {
                entry.error("its sidecar needs an image that has forebay; name one with --image")
            };
            sidecar = Some(mount_sidecar(entry, name, image.ok_or_else(no_image)?));
            (mount["subPath"], mount["mountPropagation"]) =
                (FILES.into(), "HostToContainer".into());
            ("emptyDir", json!({}))
        }
        (_, "local", Some(claim)) if entry.options.is_empty() => {
            ("persistentVolumeClaim", json!({"claimName": claim}))
        }
        (_, "local", None) if entry.options.is_empty() => ("emptyDir", json!({})),
        (_, "local", _) if option("type").starts_with("nfs") => {
            let (addresses, rest): (Vec<_>, Vec<_>) =
                option("o").split(',').partition(|it| it.starts_with("addr="));
            let (host, path) = option("device").rsplit_once(":/").unwrap_or_default();
            let server = addresses.first().map_or(host, |it| &it["addr=".len()..]);
            if let Some(other) = rest.iter().find(|it| !["", "rw", "ro"].contains(it)) {
                return refuse(&format!(
                    "the NFS option {other}; put it in a PersistentVolume's mountOptions, and name its claim as the source"
                ));
            } else if server.is_empty() || !option("device").contains(":/") {
                return Err(entry.error("NFS needs o=addr=HOST and device=:/PATH"));
            }
            (
                "nfs",
                json!({"server": server, "path": format!("/{path}"), "readOnly": rest.contains(&"ro")}),
            )
        }
        (_, driver, _) => {
            return refuse(&format!(
                "these options of the {driver} driver; make a PersistentVolumeClaim, and name it as the source"
            ));
        }
    };
    Ok(InPod { volume: json!({"name": name, kind: source}), mount, sidecar })
}

/// An init container that keeps running, so the job starts once the bucket is mounted.
fn mount_sidecar(entry: &Entry, name: &str, image: &str) -> Value {
    let (mut options, folder) = (entry.options.clone(), format!("/mnt/forebay/{FILES}"));
    if entry.is_read_only {
        options.insert("read-only".into(), "true".into());
    }
    // Kubernetes would put a variable in place of `$(NAME)`.
    let arguments =
        arguments(&options).into_iter().chain([folder.clone()]).map(|it| it.replace('$', "$$"));
    json!({
        "name": name,
        "image": image,
        "restartPolicy": "Always",
        "command": ["forebay"],
        "args": arguments.collect::<Vec<_>>(),
        "envFrom": [{"secretRef": {"name": "forebay", "optional": true}}],
        "securityContext": {"privileged": true},
        "startupProbe": {"exec": {"command": ["mountpoint", "-q", folder]}, "periodSeconds": 1, "failureThreshold": 120},
        "volumeMounts": [{"name": name, "mountPath": "/mnt/forebay", "mountPropagation": "Bidirectional"}],
    })
}
