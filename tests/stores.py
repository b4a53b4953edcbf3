"""Fixtures: real servers on loopback, and settings that keep every client there."""

import base64
import contextlib
import itertools
import os
import socket
import subprocess
import time

import pytest

from forebay.bench import servers
from relay import Relay

_buckets = itertools.count()


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test sees the user's cache, configuration or credentials."""
    home = tmp_path_factory.mktemp("home")
    (home / "forebay.toml").write_text(
        '[tiers]\ncache = { path = "cache" }\nscratch = { path = "scratch" }\n'
    )
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(
                ("AWS_", "AZURE_", "OSS_", "GOOGLE_", "HF_")
            ) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("FOREBAY_CONFIG", str(home / "forebay.toml"))
        for name in ("AWS_ENDPOINT_URL", "HF_ENDPOINT"):
            patch.setenv(name, f"http://127.0.0.1:{servers.free_port()}")
        patch.setenv("HF_HOME", str(home))
        patch.setenv("AWS_CONFIG_FILE", str(home / "none"))
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(home / "none"))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
        yield


@pytest.fixture
def configure(tmp_path_factory, monkeypatch):
    """Gives the test an empty cache, and returns a function that changes the settings."""
    home = tmp_path_factory.mktemp("node")
    monkeypatch.setenv("FOREBAY_CONFIG", str(home / "forebay.toml"))

    def configure(more="", limit="10GB", cache="cache"):
        tiers = f'[tiers]\ncache = {{ path = "{cache}", limit = "{limit}" }}\n'
        (home / "forebay.toml").write_text(tiers + more)
        return home / cache

    configure()
    return configure


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as s3:
        yield s3


@pytest.fixture(scope="session")
def upload(minio):
    """Copies a folder to a new bucket, and returns its URL."""

    def upload(folder):
        bucket = f"bucket-{next(_buckets)}"
        minio.upload(folder, bucket)
        return f"s3://{bucket}"

    return upload


@pytest.fixture
def relay(minio, configure, monkeypatch):
    """Stands between every s3:// URL and MinIO."""
    with Relay(minio.port) as relay:
        for name, value in minio.variables(relay.server_port).items():
            monkeypatch.setenv(name, value)
        yield relay


@pytest.fixture(scope="session")
def azurite():
    """The connection string of a running Azurite."""
    port, key = servers.free_port(), base64.b64encode(os.urandom(64)).decode()
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    variables = os.environ | {"AZURITE_ACCOUNTS": f"tests:{key}"}
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            endpoint = f"http://127.0.0.1:{port}/tests"
            account = f"AccountName=tests;AccountKey={key}"
            yield f"DefaultEndpointsProtocol=http;{account};BlobEndpoint={endpoint}"
        finally:
            process.kill()
