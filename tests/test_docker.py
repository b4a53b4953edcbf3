"""`forebay volume serve`, with a real dockerd of the tests' own and MinIO."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from commands import FOREBAY
from mounts import mounts_below, require, unmount_below
from nodes import eventually
from test_volume_specs import render

DRIVER = "forebay"


class Docker:
    """It has a /run of its own, and so knows only the tests' plugin and the tests' containerd."""

    def __init__(self, home, program):
        self.home, self.plugins = home, home / "run/docker/plugins"
        self.plugins.mkdir(parents=True), (home / "daemon.json").write_text("{}")
        command = [program, f"--host=unix://{home}/socket", f"--data-root={home}/data"]
        command += [
            f"--exec-root={home}/exec",
            f"--pidfile={home}/pid",
            f"--config-file={home}/daemon.json",
        ]
        command += [
            "--iptables=false",
            "--bridge=none",
            "--ip-forward=false",
            "--storage-driver=vfs",
        ]
        shell = [
            "unshare",
            "--mount",
            "--propagation=slave",
            "sh",
            "-c",
            f'mount --bind {home}/run /run && exec "$@"',
            "sh",
        ]
        with (home / "log").open("w") as log:
            self.process = subprocess.Popen([*shell, *command], stdout=log, stderr=log)

    def __call__(self, *arguments, fails=False, **options):
        command = [
            "docker",
            f"--host=unix://{self.home}/socket",
            f"--config={self.home}",
            *map(str, arguments),
        ]
        done = subprocess.run(command, capture_output=True, timeout=100, **options)
        assert fails is None or bool(done.returncode) == fails, done.stderr.decode()
        return (done.stderr if fails else done.stdout).decode().strip()

    def run(self, *arguments, script, fails=False):
        return self(
            "run", "--rm", "--network=none", *arguments, "busybox", "sh", "-c", script, fails=fails
        )

    def start(self, *arguments):
        return self(
            "run", "--rm", "--detach", "--network=none", *arguments, "busybox", "sleep", "600"
        )


@pytest.fixture(scope="module")
def home():
    """Short, for the sake of sockets, and a shared mount, as systemd makes every host's."""
    require(os.geteuid() == 0, "root")
    folder = Path(tempfile.mkdtemp(prefix="forebay-"))
    is_mounted = (
        subprocess.run(["mount", "--bind", "--make-shared", folder, folder]).returncode == 0
    )
    require(is_mounted, "the right to mount")
    yield folder
    unmount_below(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def docker(home):
    program = shutil.which("dockerd", path=f"{os.environ['PATH']}:/usr/sbin")
    require(program and shutil.which("busybox"), "dockerd and a static busybox")
    docker = Docker(home, program)
    try:
        eventually(
            lambda: (
                docker("version", "--format={{.Server.Version}}", fails=None)
                or docker.process.poll()
            )
        )
        require(
            docker.process.poll() is None,
            f"a dockerd that starts: {(home / 'log').read_text()[-500:]}",
        )
        (home / "image/bin").mkdir(parents=True)
        shutil.copy(shutil.which("busybox"), home / "image/bin")
        for name in ("sh", "cat", "sleep", "stat", "df", "id", "ls"):
            (home / "image/bin" / name).symlink_to("busybox")
        docker(
            "import",
            "-",
            "busybox",
            input=subprocess.check_output(["tar", "-cC", home / "image", "."]),
        )
        yield docker
    finally:
        docker.process.terminate(), docker.process.wait()


class Service:
    def __init__(self, docker, folder):
        self.socket, self.folder, self.process = docker.plugins / f"{DRIVER}.sock", folder, None
        self.host_root, self.log = folder / "volumes", folder / "log"

    def start(self, *options):
        command = [
            *FOREBAY,
            "volume",
            "serve",
            f"--socket={self.socket}",
            f"--state-dir={self.folder}/state",
        ]
        command += [
            f"--run-dir={self.folder}/run",
            f"--host-root={self.host_root}",
            "--refresh=1",
            *options,
        ]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log)
        eventually(lambda: "serving" in self.log.read_text() or self.process.poll())
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        self.process.kill(), self.process.wait()

    def mount_processes(self):
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                words = path.read_bytes()
                found += [int(path.parent.name)] * (
                    b"--stay" in words and bytes(self.folder) + b"/" in words
                )
        return found

    def kill_mounts(self):
        for process in self.mount_processes():
            os.kill(process, signal.SIGKILL)
        eventually(lambda: not self.mount_processes())

    def call(self, method, **body):
        with contextlib.closing(http.client.HTTPConnection("plugin")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(self.socket))
            connection.request("POST", f"/VolumeDriver.{method}", json.dumps(body))
            return json.load(connection.getresponse())


@pytest.fixture
def service(docker, home, bucket):
    bucket["data/a"] = b"one"
    service = Service(docker, Path(tempfile.mkdtemp(dir=home)))
    yield service
    for container in docker("ps", "--quiet").split():
        docker("rm", "--force", container, fails=None)
    if service.process.poll() is None:
        docker("volume", "prune", "--force", fails=None)
    service.kill(), service.kill_mounts(), unmount_below(service.folder)
    print(*(it.read_text() for it in service.folder.glob("run/*.log")), service.log.read_text())


def test_containers_read_and_write_a_bucket_through_a_restart_of_the_plugin(
    docker, service, bucket
):
    service.start()
    assert service.socket.stat().st_mode & 0o077 == 0
    anonymous = (
        f"--mount=type=volume,volume-driver={DRIVER},volume-opt=url={bucket.url}/data,dst=/data"
    )
    assert docker.run(anonymous, script="cat /data/a") == "one"
    named = f"{anonymous},src=named"
    writer, reader = docker.start(named), docker.start(named, "--user=1234")
    assert docker("exec", reader, "sh", "-c", "id -u; cat /data/a") == "1234\none"
    assert "Permission denied" in docker("exec", reader, "sh", "-c", "echo > /data/b", fails=True)
    service.kill()
    docker("exec", writer, "sh", "-c", "echo two > /data/b")
    service.start()
    docker("rm", "--force", writer)
    assert (
        docker("exec", reader, "cat", "/data/b")
        == docker.run("--mount=src=named,dst=/d", script="cat /d/b")
        == "two"
    )
    docker("rm", "--force", reader)
    eventually(lambda: not service.mount_processes() and not mounts_below(service.folder))
    docker("volume", "rm", "named")
    assert (bucket.files(), service.call("List")) == (
        {"data/a": b"one", "data/b": b"two\n"},
        {"Volumes": []},
    )
    missing = anonymous.replace(bucket.url, "s3://not-there")
    assert "no such bucket" in docker.run(missing, script="ls", fails=True)
    assert 'no option "uri"' in docker.run(
        anonymous.replace("url=", "uri="), script="ls", fails=True
    ).replace("\\", "")


def test_any_name_stays_in_its_folder_and_a_dead_mount_comes_back(service, bucket):
    service.start()
    options = {"url": f"{bucket.url}/data"}
    for name in ("../x", "a//b", "/"):
        assert service.call("Create", Name=name, Opts=options) == {}
        folder = Path(service.call("Mount", Name=name, ID="1")["Mountpoint"])
        assert (folder.parent, (folder / "a").read_text()) == (service.folder / "run", "one")
    assert "other options" in service.call("Create", Name="/", Opts={"url": "s3://other"})["Err"]
    service.kill(), service.kill_mounts(), service.start()
    assert service.call("Mount", Name="/", ID="2") == {"Mountpoint": str(folder)}
    service.call("Unmount", Name="/", ID="1"), service.call("Unmount", Name="/", ID="1")
    assert (folder / "a").read_text() == "one"
    assert service.call("Remove", Name="/") == {}
    assert (folder.exists(), bucket["data/a"]) == (False, b"one")


def test_rendered_specs_work_in_docker(docker, service, bucket):
    service.start()
    config = f"""
    volumes:
    - {{target: /bin/data, driver: {DRIVER}, options: {{url: "{bucket.url}/data", uid: 7}}}}
    - {{type: tmpfs, target: /scratch, size: 3m, mode: 0710}}
    """
    arguments = json.loads(render(config, "docker", "--json"))
    script = "stat -c %u /bin/data/a; stat -c %a /scratch; df -k /scratch"
    uid, mode, *usage = docker.run(*arguments, script=script).split()
    assert (uid, mode, usage[-5]) == ("7", "710", "3072")
    nfs = 'src=nfs,dst=/n,volume-opt=type=nfs,"volume-opt=o=addr=127.0.0.1,vers=4,soft"'
    nfs += ",volume-opt=device=:/a"
    arguments = json.loads(render(yaml.safe_dump({"volumes": [nfs]}), "docker", "--json"))
    # The volume is made before any attempt to mount it.
    docker("create", *arguments, "busybox", "ls", fails=None)
    (volume,) = json.loads(docker("volume", "inspect", "nfs"))
    assert volume["Options"] == {"type": "nfs", "o": "addr=127.0.0.1,vers=4,soft", "device": ":/a"}


def test_determineds_bind_mounts_work_through_a_restart_of_the_daemon(
    docker, service, bucket, relay
):
    config = f"""
    volumes:
    - {{source: data, target: /data, driver: {DRIVER}, options: {{url: "{bucket.url}/data"}}}}
    - {{source: scratch, type: tmpfs, target: /scratch, size: 3m}}
    """
    bucket["hosts.yaml"] = config
    service.start(f"--shared={bucket.url}/hosts.yaml")
    eventually(lambda: len(mounts_below(service.host_root)) == 4)
    binds = yaml.safe_load(render(config, "determined", f"--host-root={service.host_root}"))[
        "bind_mounts"
    ]
    form = "--mount=type=bind,src={host_path},dst={container_path},ro={read_only}"
    form += ",bind-propagation={propagation}"
    container = docker.start(*(form.format(**it) for it in binds))

    def run(script, fails=False):
        return docker("exec", container, "sh", "-c", script, fails=fails)

    assert run("echo kept > /scratch/a; cat /data/a; df -k /scratch").split()[-5] == "3072"
    service.kill(), service.kill_mounts()
    assert "not connected" in run("echo lost > /data/b", fails=True)
    # The last good config serves while the shared one cannot be read.
    relay.fault = lambda request: 503 if "hosts.yaml" in request.path else None
    service.start(f"--shared={bucket.url}/hosts.yaml")
    eventually(lambda: run("cat /data/a", fails=None) == "one")
    assert run("echo two > /data/b; cat /scratch/a") == "kept"
    assert bucket["data/b"] == b"two\n"

    bucket["hosts.yaml"] = config + "- {source: disk, options: {type: ext4, device: /dev/none}}"
    relay.fault = lambda request: None
    eventually(
        lambda: "volumes[2] (line 5): only buckets, NFS and tmpfs" in service.log.read_text()
    )
    bucket["hosts.yaml"] = config.replace("source: data", "source: renamed")
    eventually(lambda: sorted(os.listdir(service.host_root)) == ["renamed", "scratch"])
    eventually(lambda: os.path.exists(service.host_root / "renamed/a"))
