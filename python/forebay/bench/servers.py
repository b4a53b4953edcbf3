"""A real S3 server on loopback, and a relay that makes it seem far away."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


@dataclass(frozen=True)
class S3:
    port: int
    key: str
    secret: str

    def variables(self, port: int | None = None) -> dict[str, str]:
        """What points any client at this server, or at a relay to it, and nowhere else."""
        return {
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{port or self.port}",
            "AWS_ENDPOINT_URL_S3": f"http://{LOOPBACK}:{port or self.port}",
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self, service: str = "s3", port: int | None = None) -> Any:
        import boto3

        session = boto3.Session(self.key, self.secret, region_name="us-east-1")
        return session.client(service, endpoint_url=f"http://{LOOPBACK}:{port or self.port}")

    def upload(self, folder: Path, bucket: str) -> None:
        client = self.client()
        with contextlib.suppress(client.exceptions.BucketAlreadyOwnedByYou):
            client.create_bucket(Bucket=bucket)
        upload(client, folder, bucket)


def upload(client: Any, folder: Path, bucket: str, prefix: str = "") -> None:
    def put(path: Path) -> None:
        key = f"{prefix}{path.relative_to(folder)}"
        client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, filter(Path.is_file, folder.rglob("*"))))


@contextlib.contextmanager
def running(
    command: list[str], variables: dict[str, str], is_ready: Callable[[], bool]
) -> Iterator[None]:
    if not shutil.which(command[0]):
        raise FileNotFoundError(f"{command[0]} is not on the PATH; `make bench` installs it")
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, env=os.environ | variables, stdout=quiet, stderr=quiet
    ) as process:
        try:
            while not is_ready():
                if process.poll() is not None:
                    raise ChildProcessError(
                        f"{command[0]} has ended with status {process.returncode}"
                    )
                time.sleep(0.02)
            yield
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


@contextlib.contextmanager
def minio(folder: Path) -> Iterator[S3]:
    s3 = S3(free_port(), "forebay", secrets.token_hex(16))
    variables = {
        "MINIO_ROOT_USER": s3.key,
        "MINIO_ROOT_PASSWORD": s3.secret,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = ["minio", "server", "--quiet", "--address", f"{LOOPBACK}:{s3.port}"]
    command += ["--certs-dir", str(folder / "certs"), str(folder / "data")]
    with running(command, variables, lambda: _is_ready(s3)):
        yield s3


def _is_ready(s3: S3) -> bool:
    try:
        with urllib.request.urlopen(f"http://{LOOPBACK}:{s3.port}/minio/health/cluster", timeout=5):
            return True
    except OSError:
        return False


class DelayRelay:
    """Holds back the first byte of each reply. The kernel moves the rest, to spare the cores."""

    def __init__(self, port: int, seconds: float) -> None:
        self._server = socket.create_server((LOOPBACK, 0), backlog=1024)
        self._target, self._seconds = (LOOPBACK, port), seconds
        self._lock = threading.Lock()
        self.port: int = self._server.getsockname()[1]
        self.bytes_served = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(
                    target=self._serve, args=self._server.accept()[:1], daemon=True
                ).start()

    def _serve(self, client: socket.socket) -> None:
        import fcntl
        import select

        outlet, inlet = os.pipe()
        with contextlib.suppress(OSError):
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, 256 << 10)
        with contextlib.suppress(OSError), client, socket.create_connection(self._target) as server:
            events, is_first = select.poll(), False
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                events.register(end, select.POLLIN)
            while True:
                if any(ready == client.fileno() for ready, _ in events.poll()):
                    if not (request := client.recv(1 << 20)):
                        break
                    server.sendall(request)
                    is_first = True
                    continue
                if is_first:
                    time.sleep(self._seconds)
                    is_first = False
                if not (left := os.splice(server.fileno(), inlet, 1 << 20)):
                    break
                with self._lock:
                    self.bytes_served += left
                while left:
                    left -= os.splice(outlet, client.fileno(), left)
        os.close(outlet)
        os.close(inlet)
