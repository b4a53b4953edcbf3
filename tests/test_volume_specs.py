"""`forebay volume render`."""

import csv
import json
import shlex
import subprocess

import pytest
import yaml

from commands import FOREBAY

REST = """\
# An experiment
name: "né: 1"   # stays
hyperparameters: {lr: 1e-4, mode: 0755, flag: no}
"""
BINDS = "bind_mounts:\n  # the first\n  - host_path: /home\n    container_path: /home\n"
BUCKET = """\
  - source: imagenet
    target: /data
    read_only: true
    driver: forebay
    options: {url: "s3://bucket/a,b $(X) 'c'", uid: 1000}
"""
NFS = """\
  - 'src=home,dst=/nfs,volume-opt=type=nfs,"volume-opt=o=addr=10.0.0.1,ro",volume-opt=device=:/x'
"""
TMPFS = "  - {type: tmpfs, name: scratch, target: /scratch, size: 1g, mode: 1777}\n"
BIND = "  - TYPE=bind,Source=/a,destination=/b,ro,bind-propagation=rslave\n"
CONFIG = f"{REST}{BINDS}volumes:\n{BUCKET}{NFS}{TMPFS}{BIND}\n# the end\nentrypoint: a\n"


def render(text, platform, *options, status=0):
    command = [*FOREBAY, "volume", "render", "--to", platform, *options]
    done = subprocess.run(command, input=text.encode(), capture_output=True)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def test_docker_gets_mount_arguments():
    words = shlex.split(render(CONFIG, "docker"))
    assert (words, set(words[::2])) == (json.loads(render(CONFIG, "docker", "--json")), {"--mount"})
    assert [" ".join(fields) for fields in csv.reader(words[1::2])] == [
        "type=bind source=/home target=/home",
        "type=volume source=imagenet target=/data readonly=true volume-driver=forebay "
        "volume-nocopy=true volume-opt=uid=1000 volume-opt=url=s3://bucket/a,b $(X) 'c'",
        "type=volume source=home target=/nfs volume-opt=device=:/x volume-opt=o=addr=10.0.0.1,ro "
        "volume-opt=type=nfs",
        "type=tmpfs target=/scratch tmpfs-size=1073741824 tmpfs-mode=1777",
        "type=bind source=/a target=/b readonly=true bind-propagation=rslave",
    ]


FORMS = {
    "as typed": lambda text: text,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "JSON": lambda text: json.dumps(yaml.safe_load(text), indent=1),
    "dumped": lambda text: yaml.safe_dump(
        yaml.safe_load(text), explicit_start=True, explicit_end=True
    ),
    "flow": lambda text: yaml.safe_dump(yaml.safe_load(text), default_flow_style=True),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "binds", [BINDS, "", "bind_mounts:\n", "bind_mounts: []\n", "bind_mounts: ~ # none\n"]
)
def test_determined_gets_bind_mounts_and_all_else_as_it_was(form, binds):
    config = FORMS[form](CONFIG.replace(BINDS, binds))
    text = render(config, "determined")
    before, after = yaml.safe_load(config), yaml.safe_load(text)
    mounts = after.pop("bind_mounts")
    assert [
        (it["host_path"], it["container_path"], it["read_only"], it["propagation"])
        for it in mounts[:4]
    ] == [
        ("/run/forebay/volumes/imagenet", "/data", True, "rslave"),
        ("/run/forebay/volumes/home", "/nfs", False, "rslave"),
        ("/run/forebay/volumes/scratch", "/scratch", False, "rslave"),
        ("/a", "/b", True, "rslave"),
    ]
    assert mounts[4:] == (before.pop("bind_mounts", None) or [])
    assert {**after, "volumes": before["volumes"]} == before
    assert "volumes" not in after
    if form == "as typed":
        assert text.startswith(REST)
        assert "\n# the end\nentrypoint: a\n" in text


POD = """\
environment:
  image: mine
  pod_spec:
    spec:
      containers:
      - name: other
      - name: determined-container
        volumeMounts: [{name: forebay-0, mountPath: /own}]
      volumes:
      - name: forebay-0
"""


@pytest.mark.parametrize("environment", ["", "environment:\n  image: mine\n", POD])
def test_kubernetes_gets_a_pod_with_a_sidecar(environment):
    rendered = yaml.safe_load(render(CONFIG + environment, "kubernetes", "--image", "forebay:1"))
    pod = rendered["environment"]["pod_spec"]["spec"]
    volumes = {it.pop("name"): it for it in pod["volumes"]}
    mounts = pod["containers"][-1]["volumeMounts"]
    assert pod["containers"][-1]["name"] == "determined-container"
    assert {it["mountPath"]: volumes[it["name"]] for it in mounts} == {
        "/data": {"emptyDir": {}},
        "/nfs": {"nfs": {"server": "10.0.0.1", "path": "/x", "readOnly": True}},
        "/scratch": {"emptyDir": {"medium": "Memory", "sizeLimit": "1073741824"}},
        "/b": {"hostPath": {"path": "/a"}},
        **({"/own": {}} if environment == POD else {}),
    }
    (sidecar,) = pod["initContainers"]
    assert sidecar["args"][2:] == [
        "--read-only",
        "--uid=1000",
        "--",
        "s3://bucket/a,b $$(X) 'c'",
        "/mnt/forebay/files",
    ]
    assert (sidecar["restartPolicy"], sidecar["volumeMounts"][0]["name"]) == (
        "Always",
        mounts[0]["name"],
    )
    assert (rendered["environment"].get("image"), len(rendered["bind_mounts"])) == (
        "mine" if environment else None,
        1,
    )


@pytest.mark.parametrize(
    ("entry", "platform", "message"),
    [
        ("dst=/x/../home/", "docker", "bind_mounts[0] (line 3) has the target /x/../home/ too"),
        ("{target: /a, sorce: b}", "docker", 'no key "sorce"'),
        ("dst=/a,volume-opt=o=addr=h,soft", "docker", "quote a field that holds a comma"),
        ('dst=/a,"volume-opt=o=a', "docker", "quotes pair up"),
        ("dst=/a,target=/b", "docker", "target is given twice"),
        ("src=../x,dst=/a", "determined", "is no volume's name"),
        ("src=s3://b,dst=/a", "docker", "a URL the driver forebay"),
        ("src=ab", "docker", "must be an absolute path"),
        ("dst=/a,tmpfs-size=1g", "docker", "size is for type tmpfs"),
        ("dst=/a,volume-driver=forebay", "docker", "url is missing"),
        ("type=tmpfs,dst=/a", "determined", "resources.shm_size"),
        ("src=ab,dst=/a,volume-driver=ceph", "determined", "mount the ceph volume on each host"),
        ("type=tmpfs,dst=/a,tmpfs-mode=700", "kubernetes", "chmod the folder"),
        ("dst=/a,volume-opt=type=nfs,volume-opt=o=soft", "kubernetes", "mountOptions"),
        ("dst=/a,volume-driver=forebay,volume-opt=url=s3://b", "kubernetes", "--image"),
        ("dst=/a,volume-opt=secret_access_key=hunter2", "docker", "holds a secret"),
        ('dst=/a,"volume-opt=o=user=a,password=hunter2"', "docker", "holds a secret"),
        ("dst=/a,volume-opt=url=s3://me:hunter2@b", "determined", "holds a secret"),
    ],
)
def test_errors_point_at_the_entry_and_show_no_secret(entry, platform, message):
    said = render(f"{BINDS}volumes:\n- {entry}\n", platform, status=2)
    assert ("volumes[0] (line 6)" in said, message in said, "hunter2" in said) == (
        True,
        True,
        False,
    ), said


def test_aliases_that_multiply_are_refused():
    levels = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
    assert "stand for too much" in render(f"a0: &a0 1\n{levels}", "docker", status=2)
